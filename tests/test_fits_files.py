"""FITS files with damage that Astropy alone would pass over, and with oddities that it would refuse."""

import gzip
import io

import numpy as np
import pytest
from astropy.io import fits

from lensmill import storage
from lensmill.array_files.fits_files import ImageFiles
from lensmill.array_files.stacks import open_arrays
from lensmill.errors import InputError, JobError

IMAGES = np.random.default_rng(0).random((2, 16, 16))


def content(**cards):
    hdus = [
        fits.ImageHDU(image, fits.Header(cards), name=name) for image, name in zip(IMAGES, "AB", strict=True)
    ]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(file := io.BytesIO())
    return file.getvalue()


def arrays(path, data):
    path.write_bytes(data)
    with open_arrays(str(path)) as stacks:
        return [stack.read(slice(None)) for stack in stacks.values()]


def with_last(data, old, new):
    before, _, after = data.rpartition(old)
    return before + new.ljust(len(old)) + after


def with_a_flipped_pixel(data):
    packed = bytearray(gzip.compress(data, compresslevel=0))
    packed[2 * 2880 + 100] ^= 1
    return bytes(packed)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_a_flipped_pixel(content()), "CRC check failed"),
        (gzip.compress(content(), compresslevel=0)[: 3 * 2880 + 400], "ended before"),
        (content()[: 3 * 2880 + 400], "header of HDU 2 is damaged"),
        (with_last(content(), b"-64", b"abc"), "header of HDU 2 is damaged"),
        (content()[:2880] + content()[2880:].replace(b"END ", b"    ", 1), "header of HDU 1 has no end"),
    ],
    ids=["checksum", "cut stream", "cut header", "bad card", "lost end"],
)
def test_damage_is_not_taken_for_the_end_of_the_file(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        arrays(tmp_path / "a.fits", data)


@pytest.mark.parametrize(
    "data",
    [content() + b" " * 2880, content() + b"x" * 5760, content(ONAXIS=2048)],
    ids=["blank block", "special records", "a keyword that ends in NAXIS"],
)
def test_what_the_standard_allows_is_read(tmp_path, data):
    np.testing.assert_array_equal(arrays(tmp_path / "a.fits", data), IMAGES)


def test_a_passing_failure_is_not_damage_and_is_not_remembered(monkeypatch):
    failures = [ConnectionResetError("reset")]

    class Flaky(io.BytesIO):
        def read(self, size=-1):
            if failures and self.tell() == 3 * 2880:
                raise failures.pop()
            return super().read(size)

    monkeypatch.setattr(storage, "open_file", lambda path: Flaky(content()))
    files = ImageFiles()
    with pytest.raises(JobError, match="tries again"):
        files.read("a.fits", 2)
    np.testing.assert_array_equal(files.read("a.fits", 2), IMAGES[1])
