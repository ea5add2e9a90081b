"""Small inputs, and ways to run jobs."""

import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from lensmill import KappaMap, Lens
from lensmill.records.tfrecord import RecordWriter

ROOT = Path(__file__).parents[1]
TINY = {
    "count": 40,
    "seed": 3,
    "examples_per_shard": 10,
    "galaxies": [
        {"kind": "synthetic", "count": 6, "pixels": 36, "pixel_scale": 0.1, "crop": 2, "max_shift": 2}
    ],
    "kappa": [{"kind": "synthetic", "count": 6, "pixels": 32, "theta_e": {"uniform": [0.8, 2.4]}}],
    "observation": {"lens_pixels": 32, "psf_cutout_size": 5, "psf_fwhm": {"uniform": [0.2, 0.4]}},
    "selection": {"edge": 2, "min_source_signal_pixels": 5, "min_magnification": 5},
}


def recipe_file(folder, **changes):
    path = Path(folder) / "recipe.yaml"
    path.write_text(json.dumps(TINY | changes, default=str))
    return path


def pipeline(**options):
    return beam.Pipeline(FnApiRunner(), PipelineOptions([], **options))


def manifest(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def snapshot(folder, pattern="**/*"):
    files = (path for path in Path(folder).glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha1(path.read_bytes()).hexdigest() for path in files}


def shards(folder):
    return snapshot(folder, "**/*.tfrecords")


def write_records(path, records, compression="NONE"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        writer = RecordWriter(file.write, compression)
        for record in records:
            writer.add(record if isinstance(record, bytes) else record.to_bytes())
        writer.finish()
    return path


def halo(pixels=24, seed=0):
    """A lopsided map that lenses."""
    y, x = np.mgrid[:pixels, :pixels] / pixels
    noise = np.random.default_rng(seed).random((pixels, pixels))
    return (0.08 / np.sqrt((x - 0.45) ** 2 + 2 * (y - 0.55) ** 2 + 1e-3) + 0.05 * noise).astype("f4")


def kappa_map(number=0, **changes):
    return KappaMap(**{"kappa": halo(seed=number), "kappa_id": number, "kappa_fov": 6.0} | changes)


def lens(**changes):
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.random((side, side))
        for name, side in {"lens": 12, "kappa": 8, "source": 6, "psf": 3}.items()
    }
    numbers = {"z_lens": 0.5, "z_source": 1.5, "image_fov": 7.68, "kappa_fov": 7.68, "source_fov": 3}
    return Lens(**arrays | numbers | {"noise_rms": 0.01, "fwhm": 0.1} | changes)


def start(*arguments, python=sys.executable, **options):
    """The real command, in a process of its own with its own workers."""
    command = [str(python), "-P", "-m", "beam_pipelines", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, status=0, seconds=240):
    try:
        printed = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert process.returncode == status, printed
    assert "Traceback" not in printed, printed
    return printed


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.01)
    return found
