"""Feeds damaged files to each parser: `python scripts/fuzz.py SEED SECONDS [PARSER ...]`.

A parser must return, or raise a `LensmillError`, within a cap on memory and time. Anything else is a
finding: its file is kept, and the exit status is 1. A case depends only on the seed and its number.
"""

import argparse
import contextlib
import faulthandler
import gzip
import io
import json
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import h5py
import numpy as np
from astropy.io import fits

from beam_pipelines.flags.stages import Simulate
from lensmill import Galaxy, KappaMap, LensmillError
from lensmill.array_files.fits_files import ImageFiles
from lensmill.array_files.stacks import open_arrays
from lensmill.converters.label_maps import read_label_map
from lensmill.converters.tables import read_table
from lensmill.datasets.reader import DataFile, Dataset
from lensmill.datasets.verify import verify
from lensmill.inputs.kappa.maps import MapProducer
from lensmill.inputs.kappa.settings import MapFiles
from lensmill.recipe.loading import built_in_recipes, load_recipe
from lensmill.records.kinds import parse_record
from lensmill.records.tfrecord import RecordWriter
from lensmill.settings import CompressionName

SPARE_BYTES = 2**30
CASE_SECONDS = 10
MAPS = np.arange(48, dtype="f4").reshape(3, 4, 4)
NUMBERS = [b"0", b"-1", b"1e999", b"1e308", b"1e-320", b".nan", b"nan", b"inf", b"0.5", b"99999", b"9" * 12]
NUMBERS += [b"9" * 19, b"9" * 400, b"9" * 5000, b"0x" + b"f" * 5000, "²".encode(), "٣".encode()]
WORDS = [*NUMBERS, b"null", b"true", b"T", b"[]", b"{}", b'""', b"'x'", b"[[1]]", b"{a: 1}", b"2001-02-03"]
WORDS += [b'"\\0"', b'"\\u0000"', b'"\\ud800"', b"~x", b"&a", b"*a", b"<<", b"!!binary a", b"!!set", b"? "]
MARKS = [bytes([byte]) for byte in b"\0\xff\x7f\x80\t\r\n\"',;:#-[]{}()"] + [b"\xff" * 8, b"\xef\xbb\xbf"]


class Parser(NamedTuple):
    """Reads the file `name`. Damage is done to a sample, which one of `packings` then wraps."""

    name: str
    read: Callable[[str], object]
    samples: Sequence[bytes]
    packings: Sequence[Callable[[bytes], bytes]] = (bytes,)
    beside: dict[str, bytes] = {}


def mutated(data: bytes, rng: random.Random) -> bytes:
    """`data` after a few random changes. Some keep its length, so that binary offsets stay valid."""
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        start = rng.randrange(len(data) + 1)
        stop, piece, kind = start, b"", rng.randrange(10)
        if kind < 4 and (
            words := list(re.finditer(rb"-?\d[\d.]*" if kind % 2 else rb'"[^"]*"|[\w.]+', data))
        ):
            start, stop = rng.choice(words).span()
            piece = rng.choice(NUMBERS if kind % 2 else WORDS)
            if rng.random() < 0.5 and len(piece) < 20 and data[:stop].endswith(data[start:stop].rjust(20)):
                start, piece = stop - 20, piece.rjust(20)
        elif kind < 7:
            piece = rng.choice([*MARKS, rng.randbytes(1), rng.randbytes(1), rng.randbytes(4)])
            stop += len(piece) * (kind != 6)
        elif kind == 7:
            stop += rng.choice([1, 4, 80, len(data)])
        else:
            source = rng.randrange(len(data) + 1)
            piece = data[source : source + rng.choice([1, 8, 80])] * rng.choice([1, 1, 50])
            stop += len(piece) * (kind == 8)
        data = data[:start] + piece + data[stop:]
    return data


def write_case(parser: Parser, folder: Path, rng: random.Random | None, sample: bytes = b"") -> str:
    """Writes a sample, damaged inside or outside its packing unless `rng` is None."""
    if rng is None:
        content = parser.packings[0](sample)
    else:
        sample, pack = rng.choice(parser.samples), rng.choice(parser.packings)
        content = pack(mutated(sample, rng)) if rng.random() < 0.7 else mutated(pack(sample), rng)
    folder.mkdir(exist_ok=True)
    for name, data in {**parser.beside, parser.name: content}.items():
        (folder / name).write_bytes(data)
    return str(folder / parser.name)


def framed(record: bytes, compression: CompressionName = "NONE") -> bytes:
    file = io.BytesIO()
    writer = RecordWriter(file.write, compression)
    writer.add(record)
    writer.add(record)
    writer.finish()
    return file.getvalue()


def gzipped(data: bytes) -> bytes:
    return gzip.compress(data, mtime=0)


def zipped(data: bytes) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("maps.npy"), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(file := io.BytesIO())
    return file.getvalue()


def save_hdf5(file: io.BytesIO, **options: object) -> None:
    with h5py.File(file, "w") as root:
        root.create_dataset("group/maps", data=MAPS, **options)


def read_maps(path: str, kappa_fov: float | None = 5) -> object:
    source = MapProducer(MapFiles.parse({"path": path, "kappa_fov": kappa_fov}))
    return [each.to_bytes() for each in source.sample(4)]


def read_arrays(path: str) -> object:
    with open_arrays(path) as stacks:
        for stack in stacks.values():
            stack.rows(slice(0, 1))
    return read_maps(path)


def read_stamp(path: str) -> object:
    with contextlib.closing(ImageFiles()) as files:
        return files.read(path, 1)


def read_manifest(path: str) -> object:
    folder = str(Path(path).parent)
    return list(verify(folder)), list(Dataset.open(folder).parsed())


def read_flags(path: str) -> object:
    return json.dumps(Simulate.parse(Simulate.completed({"json_override": [path]})).recorded())


def read_boxes(path: str) -> object:
    return [(row.require_aligned(), row.number("xmin")) for row in read_table(path, ["filename", "xmin"])]


def manifest_of(shard: bytes) -> bytes:
    entry = {"name": "a.tfrecords", "count": 2, "bytes": len(shard), "crc32c": google_crc32c.value(shard)}
    values = {"format_version": 1, "kind": "kappa", "split": "", "splits": [""], "count": 2}
    values |= {"examples_per_shard": 2, "compression_type": "NONE", "shard_name": "a", "shards": [entry]}
    values |= {"features": {"kappa": {"type": "bytes", "shape": [4, 4], "dtype": "float32"}}}
    values |= {"files": {"a.txt": 0}, "rejected": {"edge": 1}, "settings": {}, "inputs": {}, "versions": {}}
    return json.dumps(values, indent=1).encode()


@cache
def parsers() -> dict[str, Parser]:
    """Every parser, by name."""
    header = {"SUBID": 7, "ZLENS": 0.5, "ZSOURCE": 1.5, "CDELT1": 0.1, "PC1_1": 1.0, "CUNIT1": "arcsec"}
    primary = fits.PrimaryHDU(MAPS[0], fits.Header(header))
    extensions = [
        saved(fits.HDUList([fits.PrimaryHDU(header=fits.Header(header)), unit]).writeto)
        for unit in (
            fits.ImageHDU(MAPS[0]),
            fits.ImageHDU(MAPS[0].astype("u2")),
            fits.CompImageHDU(MAPS[0].astype("i4")),
        )
    ]
    arrays = [saved(lambda f, a=a: np.save(f, a)) for a in (MAPS, np.asfortranarray(MAPS[..., None], ">f8"))]
    kappa = KappaMap(kappa=MAPS[0], kappa_id=1, kappa_fov=5, extras={"note": "a"}).to_bytes()
    records = [kappa, Galaxy(image=MAPS[0]).to_bytes()]
    files = b"count: 2e3\nsplits: {a: 0.5, b: 0.5}\ngalaxies: &a {kind: cosmos, path: x, sample: 23.5}\n"
    files += b"kappa:\n- &b {kind: maps, path: y, rotate_by: 90, theta_e: 1}\n- {<<: *b, weight: 2}\n"
    flags = {"output_dir": "o", "cosmos_datasets": ["a"], "kappa_datasets": ["b"], "len_dataset": 20}
    flags |= {"compression_type": "GZIP", "seed": 1, "z_lens": 0.5, "batch_size": 1}
    flags |= {"psf_fwhm_min": 0.06, "psf_fwhm_max": 0.3, "psf_fwhm_mean": 0.08, "psf_fwhm_std": 0.05}
    return {
        "records": Parser(
            "a.tfrecords",
            lambda path: list(DataFile(path).parsed()),
            records,
            [framed, lambda data: framed(data, "GZIP"), lambda data: framed(data, "ZLIB")],
        ),
        "example": Parser("a", lambda path: hash(parse_record(Path(path).read_bytes())), records),
        "recipe": Parser(
            "a.yaml",
            lambda path: load_recipe(path).model_dump_json(),
            [files, *(re.sub(" *#.*", "", built_in_recipes()[name]).encode() for name in ("demo", "hst"))],
        ),
        "fits": Parser(
            "a.fits",
            lambda path: read_maps(path, None),
            [saved(primary.writeto), *extensions],
            [bytes, gzipped],
        ),
        "stamps": Parser("a.fits", read_stamp, extensions, [bytes, gzipped]),
        "npy": Parser("a.npy", read_arrays, arrays, [bytes, gzipped]),
        "npz": Parser("a.npz", read_arrays, arrays, [zipped]),
        "hdf5": Parser("a.h5", read_arrays, [saved(save_hdf5), saved(lambda f: save_hdf5(f, compression=1))]),
        "manifest": Parser(
            "manifest.json",
            read_manifest,
            [manifest_of(framed(kappa))],
            beside={"a.tfrecords": framed(kappa), "a.txt": b""},
        ),
        "flags": Parser("script_params.json", read_flags, [json.dumps(flags, indent=1).encode()]),
        "halos": Parser(
            "train_kappa.txt",
            lambda path: read_maps(str(Path(path).parent)),
            [b"# halos\r\n7\r\n1.200000e+01\r\n30\r\n"],
            beside={"a.fits": saved(primary.writeto)},
        ),
        "csv": Parser(
            "a.csv",
            read_boxes,
            [b'filename,xmin\n"a b.jpg",1.5\nc,20\n', b"Boxes\r\nImage;X min\r\na;1,5\r\n"],
        ),
        "label_map": Parser(
            "a.pbtxt",
            read_label_map,
            [b"item { id: 1 name: 'cat' }\nitem { id: 2 name: \"b\" x { y: 1 } }\n"],
        ),
    }


class TooSlow(BaseException):
    """No parser's `except` may take this for damage."""


def interrupt(*_: object) -> None:
    raise TooSlow(f"over {CASE_SECONDS} s")


def cap_memory(spare: int = SPARE_BYTES) -> None:
    """Lets the process grow by `spare` bytes, where the system says how large it is."""
    with contextlib.suppress(FileNotFoundError):
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + spare, resource.getrlimit(resource.RLIMIT_AS)[1]))


def fuzz(seed: int, seconds: float, names: Sequence[str]) -> int:
    """Runs the parsers in turn, and returns the number of distinct findings."""
    root = Path(tempfile.mkdtemp(prefix="lensmill-fuzz-"))
    print(f"The case in hand, and each finding, is in {root}", flush=True)
    for name in names:
        for sample in (parser := parsers()[name]).samples:
            parser.read(write_case(parser, root / name, None, sample))
    cap_memory()
    signal.signal(signal.SIGALRM, interrupt)
    outcomes, found, deadline = Counter[tuple[str, str]](), set(), time.monotonic() + seconds
    for number in count():
        if time.monotonic() > deadline:
            break
        name = names[number % len(names)]
        path = write_case(parsers()[name], root / name, random.Random(f"{seed} {number}"))
        signal.alarm(CASE_SECONDS)
        faulthandler.dump_traceback_later(3 * CASE_SECONDS, exit=True)  # A signal cannot stop a loop in C.
        try:
            parsers()[name].read(path)
            outcomes[name, "read"] += 1
        except LensmillError:
            outcomes[name, "refused"] += 1
        except (Exception, TooSlow) as error:
            outcomes[name, "failed"] += 1
            place = [f for f in traceback.extract_tb(error.__traceback__) if f.name != "interrupt"][-1]
            if (key := (name, type(error), place.filename, place.lineno)) not in found:
                found.add(key)
                kept = (root / name).rename(root / f"{name}-{number}")
                print(f"{kept}: {error!r:.150} at {place.filename}:{place.lineno}", flush=True)
        finally:
            signal.alarm(0)
            faulthandler.cancel_dump_traceback_later()
    for name in dict.fromkeys(names):
        print(f"{name:10}", *(f"{outcomes[name, how]:7,} {how}" for how in ("read", "refused", "failed")))
    print(f"{outcomes.total():,} cases, {len(found)} distinct findings")
    if not found:
        shutil.rmtree(root)
    return len(found)


if __name__ == "__main__":
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("seed", type=int)
    command.add_argument("seconds", type=float)
    command.add_argument("parsers", nargs="*", help=f"any of {', '.join(parsers())}; all if none is given")
    arguments = command.parse_args()
    if unknown := set(arguments.parsers) - parsers().keys():
        command.error(f"no parser is called {min(unknown)}")
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.exit(bool(fuzz(arguments.seed, arguments.seconds, arguments.parsers or list(parsers()))))
