"""CPU time for one lens on one core, with a new kappa map each time."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import DATA, ROOT, report, require
from lensmill import Galaxy, read_dataset
from lensmill.physics.deflection import resampled
from lensmill.physics.psf import gaussian_taps

PEERS = ROOT / "benchmarks" / ".peers"
PEER_PACKAGES = ("caustics==1.7.1", "lenstronomy==1.14.2")
TARGETS = {"caustics": 5, "lenstronomy": 20}


def run(folder: Path, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        timers = {name: stack.enter_context(contender(name, folder)) for name in ("lensmill", *TARGETS)}
        for pixels in (128, 64, 256, 512):
            scenes = write_scenes(folder, pixels)
            times = np.array([[timer(scenes) for timer in timers.values()] for _ in range(2 * rounds + 1)])
            ours = np.load(folder / "lensmill.npy")
            report(f"{pixels} pixels: lensmill", 1e3 * times[:, 0], " ms")
            for column, (name, target) in enumerate(TARGETS.items(), start=1):
                difference = np.abs(np.load(folder / f"{name}.npy") - ours).max()
                require(difference < 1e-3, f"{name}'s images differ from ours by {difference:.2g}")
                their_time = 1e3 * np.median(times[:, column])
                label = f"  against {name} ({their_time:.3g} ms; differs by {difference:.0e})"
                report(label, times[:, column] / times[:, 0], "×", least=target if pixels == 128 else 1)


def write_scenes(folder: Path, pixels: int) -> Path:
    """Real maps and galaxies, on a grid of `pixels`."""
    rng, count = np.random.default_rng(0), min(64, 2**21 // pixels**2)
    maps = np.load(DATA / "kappa_tng" / "kappa_maps.npz")["kappa_maps"]
    galaxies = [
        each.image for each in read_dataset(DATA / "censai" / "galaxies_128") if isinstance(each, Galaxy)
    ]
    # The libraries differ within two pixels of a source's edge, so that border is made dark.
    sources = [resampled(galaxies[n % len(galaxies)], pixels, "standard") for n in range(count)]
    fwhm = rng.uniform(0.06, 0.3, count)
    taps = [gaussian_taps(width, 21, pixels, 7.68, "standard") for width in fwhm]
    np.savez(
        path := folder / f"scenes_{pixels}.npz",
        kappa=[resampled(maps[n % 4] * rng.uniform(1, 2.5), pixels, "standard") for n in range(count)],
        source=[np.pad(source[2:-2, 2:-2], 2) for source in sources],
        psf=[np.outer(each, each) for each in taps],
        fwhm=fwhm,
        fov=7.68,
        source_fov=3.0,
    )
    return path


@contextlib.contextmanager
def contender(name: str, folder: Path) -> Iterator[Callable[[Path], float]]:
    """A library in a process of its own, as a function from scenes to CPU seconds for each."""
    python = sys.executable if name == "lensmill" else peers_python()
    command = [python, "-m", "benchmarks.contenders.forward_models", name]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def timer(scenes: Path) -> float:
            assert process.stdout
            print(scenes, folder / f"{name}.npy", sep="\t", file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield timer


def peers_python() -> Path:
    """The peers' own environment, which is made on first use."""
    python = PEERS / "bin" / "python"
    if not list(PEERS.glob("lib/*/site-packages/lenstronomy")):
        print(f"  Installing {' and '.join(PEER_PACKAGES)} in {PEERS}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        installer = (
            ["uv", "pip", "install", "-p", python] if shutil.which("uv") else [python, "-m", "pip", "install"]
        )
        subprocess.run([*installer, "--quiet", *PEER_PACKAGES], check=True)
    return python
