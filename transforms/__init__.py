"""lensmill's Beam transforms. The names in `__all__` are public; the submodules are not."""

from transforms import coders  # noqa: F401  (registers the coders)
from transforms.arrow import ReadRecordBatches
from transforms.convert import (
    ConvertDataset,
    ConvertDetection,
    ConvertHdf5,
    ConvertImagenet,
    ConvertNpz,
    ConvertPyramid,
)
from transforms.cutouts import ReadCutouts
from transforms.decode import DecodeGalaxies, DecodeKappa
from transforms.lenses import FilterLenses, LensPairs, SimulateLenses
from transforms.parents import (
    AugmentGalaxies,
    AugmentKappa,
    ComputeDeflections,
    DrawGalaxies,
    RasterizeKappa,
    ReadKappaMaps,
)
from transforms.pools import PreparePools
from transforms.read import EncodeRecords, ParseRecords, ReadDataset
from transforms.shuffle import ShuffleSplit
from transforms.write import WriteDataset

__all__ = [
    "AugmentGalaxies",
    "AugmentKappa",
    "ComputeDeflections",
    "ConvertDataset",
    "ConvertDetection",
    "ConvertHdf5",
    "ConvertImagenet",
    "ConvertNpz",
    "ConvertPyramid",
    "DecodeGalaxies",
    "DecodeKappa",
    "DrawGalaxies",
    "EncodeRecords",
    "FilterLenses",
    "LensPairs",
    "ParseRecords",
    "PreparePools",
    "RasterizeKappa",
    "ReadCutouts",
    "ReadDataset",
    "ReadKappaMaps",
    "ReadRecordBatches",
    "ShuffleSplit",
    "SimulateLenses",
    "WriteDataset",
]
