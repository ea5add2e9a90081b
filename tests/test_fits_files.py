"""FITS files with damage that Astropy alone would pass over, and with oddities that it would refuse."""

import gzip
import io
import os
from contextlib import closing

import numpy as np
import pytest
from astropy.io import fits

from lensmill import storage
from lensmill.array_files.fits_files import ImageFiles
from lensmill.array_files.plain_fits import PlainHdus, plain_image
from lensmill.array_files.stacks import open_arrays, open_stack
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


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 7), (3, 9, 6)])
def test_a_plain_file_is_read_as_astropy_reads_it(tmp_path, dtype, shape):
    values = np.random.default_rng(0).uniform(0, 200, shape).astype(dtype)
    cards = {
        "SUBID": (-12, "a / b = 'c'"),
        "CD1_1": -1.5e-5,
        "Z-LENS": 2.0,
        "CUNIT1": " deg",
        "A": "",
        "B": False,
    }
    hdu = fits.PrimaryHDU(values)
    hdu.header.update(cards | {f"N{number}": number / 3 for number in range(40)})
    hdu.header.add_history("ZLENS   = 3")
    hdu.writeto(path := tmp_path / "map.fits")
    with open(path, "rb") as file:
        header = plain_image(file).header
    expected = {key: value for key, value in fits.getheader(path).items() if key != "HISTORY"}
    assert repr(header) == repr(expected)
    with open_stack(str(path), None) as stack:
        assert np.array_equal(
            stack.images(range(stack.count)[-2:]), values.reshape(-1, *shape[-2:])[-2:].astype("f4")
        )


@pytest.mark.parametrize(
    "card",
    [
        "BZERO   = 10",
        "BLANK   = 0",
        "A       = 1D3",
        "A       = 'it''s'",
        "NAXIS1  = 3",
        "HIERARCH A B = 1",
        "A = 1",
    ],
)
def test_anything_else_is_left_to_astropy(tmp_path, card):
    fits.writeto(path := tmp_path / "map.fits", np.ones((4, 6), "i2"))
    content = path.read_bytes()
    assert plain_image(io.BytesIO(content))
    end = content.index(b"END ")
    changed = content[:end] + card.ljust(80).encode() + content[end : 2880 - 80] + content[2880:]
    assert not any(plain_image(io.BytesIO(each)) for each in (changed, content[:-1], content + bytes(2880)))


@pytest.mark.parametrize(
    "odd",
    [
        fits.ImageHDU(np.arange(6, dtype="u2").reshape(2, 3)),
        fits.ImageHDU(IMAGES[0], fits.Header({"HIERARCH A B": 1})),
        fits.CompImageHDU(np.ones((3, 4), "i2")),
    ],
    ids=["offset", "long keyword", "tiled"],
)
def test_plain_extensions_are_read_directly_up_to_the_first_odd_one(tmp_path, odd):
    images = [
        np.random.default_rng(0).uniform(0, 200, (5 + number, 90 * number + 1)).astype(dtype)
        for number, dtype in enumerate(["f4", "f8", "i2", "u1"])
    ]
    hdus = [fits.PrimaryHDU(images[0]), *map(fits.ImageHDU, images[1:]), odd, fits.ImageHDU(IMAGES[1])]
    fits.HDUList(hdus).writeto(path := tmp_path / "a.fits")
    plain = PlainHdus(io.BytesIO(path.read_bytes()))
    assert [number for number in range(-1, 8) if plain.get(number)] == [0, 1, 2, 3]
    with closing(ImageFiles()) as files:
        for number in (2, 5, 0, 4, 3, 1):
            np.testing.assert_array_equal(files.read(str(path), number), fits.getdata(path, number))


@pytest.mark.parametrize(
    ("lost", "number", "message"),
    [(0, 2, "no extension 2"), (0, -1, "no extension -1"), (2000, 1, "truncated")],
)
def test_a_plain_extension_that_is_not_there_is_explained(tmp_path, lost, number, message):
    fits.HDUList([fits.PrimaryHDU(IMAGES[0]), fits.ImageHDU(IMAGES[1])]).writeto(path := tmp_path / "a.fits")
    os.truncate(path, path.stat().st_size - lost)
    with pytest.raises(InputError, match=message):
        ImageFiles().read(str(path), number)
