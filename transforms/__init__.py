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
from transforms.filter import FilterLenses
from transforms.lenses import LensPairs, SimulateLenses
from transforms.pairs import PairAtRandom
from transforms.parents import (
    AugmentGalaxies,
    AugmentKappa,
    ComputeDeflections,
    DrawGalaxies,
    RasterizeKappa,
    ReadKappaMaps,
)
from transforms.pools import PreparePools
from transforms.read import EncodeRecords, ParseRecords, ReadAllDatasets, ReadDataset
from transforms.shuffle import ShuffleSplit
from transforms.truth import ExtractTruth, ReadTruth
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
    "ExtractTruth",
    "FilterLenses",
    "LensPairs",
    "PairAtRandom",
    "ParseRecords",
    "PreparePools",
    "RasterizeKappa",
    "ReadAllDatasets",
    "ReadCutouts",
    "ReadDataset",
    "ReadKappaMaps",
    "ReadRecordBatches",
    "ReadTruth",
    "ShuffleSplit",
    "SimulateLenses",
    "WriteDataset",
]
