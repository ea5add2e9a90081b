"""A dataset's images for training: checked once, kept in a temporary file, and split by parent."""

import math
import os
from array import array
from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lensmill import seeds
from lensmill.arrays import Image, read_only
from lensmill.datasets.reader import Dataset
from lensmill.errors import InputError, JobError
from lensmill.inputs.galaxies import augment as galaxies
from lensmill.inputs.kappa import augment as maps
from lensmill.inputs.kappa.settings import Redshifts
from lensmill.inputs.vae.model import Subject
from lensmill.inputs.vae.sampling import as_stamp
from lensmill.inputs.vae.settings import Training
from lensmill.physics.cosmology import redshift_factor
from lensmill.records.kinds import Galaxy, KappaMap
from lensmill.records.record import Record

_LEAST_KAPPA = 1e-3
"""Empty and negative pixels count as this, to have a logarithm."""


class Examples:
    """Images as the decoder should yield them: log10 of kappa, or a stamp with a peak of 1.

    They lie in `spool`, so memory holds only a few numbers for each. `training` and `validation` list rows.
    """

    subject: Subject

    def __init__(
        self, dataset: Dataset, settings: Training, spool: BinaryIO, on_read: Callable[[int], object]
    ) -> None:
        self._spool = spool
        self._kappa_fov = settings.kappa_fov
        parents, moments = array("q"), np.zeros(2)
        for file in dataset.files:
            for position, record in enumerate(file.parsed()):
                with file.blamed(position):
                    if not parents:
                        self.subject = self._subject_of(record)
                    image, parent = self._example(record)
                self._keep(image)
                parents.append(-1 - len(parents) if parent is None else parent)
                moments += image.mean(dtype=np.float64), np.square(image, dtype=np.float64).mean()
                on_read(len(parents))
        name = ", ".join(dataset.fingerprints)
        if not parents:
            raise InputError(f"{name}: it holds no records to train on")
        self.mean, mean_square = map(float, moments / len(parents))
        self.spread = math.sqrt(max(mean_square - self.mean**2, 0))
        if self.spread < 1e-6:
            raise InputError(f"{name}: every pixel of every image is the same, so there is nothing to learn")
        self.training, self.validation = _assignment(np.array(parents), settings, name)

    def images(self, rows: Iterable[int]) -> Image:
        """The images of some rows, stacked."""
        side = self.subject.pixels
        size = 4 * side * side
        data = b"".join(os.pread(self._spool.fileno(), size, int(row) * size) for row in rows)
        return np.frombuffer(data, "<f4").reshape(-1, side, side)

    def _subject_of(self, record: Record) -> Subject:
        if isinstance(record, Galaxy):
            return Subject(kind="galaxy", pixels=len(galaxies.usable(record).image))
        if not isinstance(record, KappaMap):
            raise InputError(f"expected a kappa or galaxy record, found a {record.kind} record")
        is_placed = 0 < (record.z_lens or 0) < (record.z_source or 0)
        redshifts = {"z_lens": record.z_lens, "z_source": record.z_source} if is_placed else {}
        fov = maps.usable(record, self._kappa_fov).kappa_fov
        return Subject(
            kind="kappa", pixels=len(record.kappa), kappa_fov=fov, **dict(Redshifts.parse(redshifts))
        )

    def _example(self, record: Record) -> tuple[Image, int | None]:
        """A record's image and parent. Maps are moved to the redshifts of the first."""
        first, own = self.subject, self._subject_of(record)
        if (own.kind, own.pixels) != (first.kind, first.pixels):
            raise InputError(
                f"a {own.kind} record of {own.pixels} pixels follows {first.kind} records of {first.pixels}; "
                "a model learns one kind and size"
            )
        if isinstance(record, Galaxy):
            return as_stamp(record.image), record.galaxy_id
        assert isinstance(record, KappaMap) and own.kappa_fov and first.kappa_fov
        if not math.isclose(own.kappa_fov, first.kappa_fov, rel_tol=1e-3):
            raise InputError(
                f"a field of {own.kappa_fov:g}″ follows fields of {first.kappa_fov:g}″; "
                "give --kappa_fov to treat them as equal"
            )
        assert first.z_lens and first.z_source
        factor = redshift_factor(record, first.z_lens, first.z_source)
        return read_only(np.log10(np.maximum(record.kappa * factor, _LEAST_KAPPA))), record.kappa_id

    def _keep(self, image: Image) -> None:
        try:
            self._spool.write(image.tobytes())
            self._spool.flush()
        except OSError as error:
            raise JobError(
                f"no room to copy the images ({error.strerror}); set TMPDIR to a larger disk"
            ) from None


def _assignment(
    parents: NDArray[np.int64], settings: Training, name: str
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows to train on and those to validate on, shuffled. No parent is in both."""
    rng = seeds.generator(settings.seed, "held-out parents")
    distinct = rng.permutation(np.unique(parents))
    if settings.val_split and len(distinct) < 2:
        raise InputError(f"{name}: all records have one parent, so none can be held out; use --val_split 0")
    held = min(max(round(settings.val_split * len(distinct)), 1), len(distinct) - 1)
    is_held = np.isin(parents, distinct[: held if settings.val_split else 0])
    return rng.permutation(np.flatnonzero(~is_held)), rng.permutation(np.flatnonzero(is_held))
