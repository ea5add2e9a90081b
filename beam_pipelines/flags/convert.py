"""The converters' flags."""

from beam_pipelines.flags import JobFlags
from lensmill.converters import settings


class Pyramid(JobFlags, settings.PyramidSettings):
    """Writes slices of HDF5, MATLAB v7.3, NumPy or FITS files, or of a dataset, as StyleGAN's levels."""


class Detection(JobFlags, settings.DetectionSettings):
    """Writes images and their boxes as the Object Detection API's records, with label_map.pbtxt."""


class Imagenet(JobFlags, settings.ImagenetSettings):
    """Writes class folders as shuffled shards of Inception's records, with labels.txt."""


class Hdf5(JobFlags, settings.Hdf5Settings):
    """Writes a record for each row of the named datasets, file after file."""


class Npz(JobFlags, settings.NpzSettings):
    """Shuffles the rows of all arrays jointly, across files, and writes them in whole batches."""


class DatasetClass(JobFlags, settings.DatasetSettings):
    """Writes the folds of a dataset class, preprocessed, with each fold's statistics."""
