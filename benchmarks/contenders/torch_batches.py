"""Batches of noisy Euclid images as tensors, on 2 cores.

python -m benchmarks.contenders.torch_batches LIBRARY FOLDER PACKAGES answers each line of input with images a
second. PyTorch comes from the folder PACKAGES if this environment lacks it.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

BATCH, COUNT = 64, 4096
_PASSES, _PATIENCE = 4, 300
Rate = Callable[[], float]


def lensmill(folder: Path) -> list[Rate]:
    """Fresh plain scenes, the same from files, and the built-in recipe, each from its first batches."""
    import subprocess

    from torch.utils.data import DataLoader

    from benchmarks.measure import LENSMILL
    from lensmill import Simulator, load

    def rate(dataset: Any) -> float:
        batches = iter(DataLoader(dataset, batch_size=BATCH, num_workers=2))
        list(islice(batches, 2))
        began, count = time.perf_counter(), sum(len(batch["image"]) for batch in batches)
        return count / (time.perf_counter() - began)

    flags = [f"--count={COUNT}", "--output_dir", str(folder / "files")]
    subprocess.run([*LENSMILL, "run", folder / "fresh.json", *flags], check=True, capture_output=True)
    plain, built_in = Simulator(folder / "fresh.json", count=COUNT), Simulator("euclid", count=COUNT // 2)
    list(islice(plain, 500)), list(islice(built_in, 500))  # So the workers inherit loaded kernels.
    inputs = (plain, folder / "files", built_in)
    return [partial(rate, load.torch_dataset(each, features=["image", "theta e"])) for each in inputs]


def caustics(folder: Path) -> list[Rate]:
    """In float32 under `torch.vmap`. It is handed each scene and source, and convolves after binning.

    It gets the best of several batch sizes, as one process with two threads or as two with one.
    """
    import torch

    render, scenes = _caustics_renderer(folder), dict(np.load(folder / "scenes.npz"))
    tensors = {name: torch.from_numpy(values).float() for name, values in scenes.items()}
    count = len(scenes["source"])

    def images(size: int, is_noisy: bool = True) -> Any:
        batches = (
            {name: each[n : n + size] for name, each in tensors.items()} for n in range(0, count, size)
        )
        return torch.cat([render(batch, is_noisy) for batch in batches])

    def work(size: int, threads: int, start: Any, seconds: Any) -> None:
        torch.set_num_threads(threads)
        images(size)
        start.wait(_PATIENCE)
        began = time.perf_counter()
        for _ in range(_PASSES):
            images(size)
        seconds.put((time.perf_counter() - began) / _PASSES)

    def rate(size: int, processes: int) -> float:
        context = torch.multiprocessing.get_context("fork")
        start, seconds = context.Barrier(processes), context.Queue()
        workers = [
            context.Process(target=work, args=(size, 2 // processes, start, seconds))
            for _ in range(processes)
        ]
        for worker in workers:
            worker.start()
        total = sum(count / seconds.get(timeout=_PATIENCE) for _ in workers)
        for worker in workers:
            worker.join()
        return total

    torch.set_num_threads(1)
    np.save(folder / "caustics.npy", images(10, is_noisy=False))
    return [max((partial(rate, *each) for each in product((4, 10, 25, 50), (1, 2))), key=lambda each: each())]


def _caustics_renderer(folder: Path) -> Callable[[Any, bool], Any]:
    import caustics
    import torch
    from caustics import func
    from torch.nn.functional import avg_pool2d

    survey = json.loads((folder / "fresh.json").read_text())["survey"]
    (band,), pixels, cell = survey["bands"], survey["pixels"], survey["pixel_scale"] / 2
    x, y = caustics.utils.meshgrid(cell, 2 * pixels)
    stamp = caustics.Pixelated(pixelscale=cell, shape=(survey["source"]["pixels"],) * 2)
    star, seconds = (
        torch.from_numpy(np.load(folder / "star.npy")).float(),
        band["exposure"] * band["exposures"],
    )
    size, margin = (pixels + len(star) + 1,) * 2, slice(len(star) // 2, len(star) // 2 + pixels)
    psf, read = torch.fft.rfft2(star, size), band["read_noise"] * math.sqrt(band["exposures"])
    sky = 10 ** (0.4 * (band["zero_point"] - 22)) * survey["pixel_scale"] ** 2 * seconds

    @torch.vmap
    def light(row: Any) -> Any:
        centre, angle = (row["mass_x"], row["mass_y"]), torch.deg2rad(row["mass_angle"])
        mass = (*centre, row["mass_axis_ratio"], angle, row["theta_e"], row["slope"] - 1)
        main = func.reduced_deflection_angle_epl(*mass, x, y, n_iter=10, chunk_size=1)
        tide = func.reduced_deflection_angle_external_shear(*centre, row["shear_1"], row["shear_2"], x, y)
        source = [row["source_x"], row["source_y"], row["source"]]
        arcs = stamp.brightness(x - main[0] - tide[0], y - main[1] - tide[1], source)
        n, ratio, radius = row["sersic_index"], row["light_axis_ratio"], row["lens_radius"]
        k, flux = func.k_sersic(n), 10 ** (0.4 * (band["zero_point"] - row[f"lens_magnitude_{band['name']}"]))
        level = (
            flux
            * cell**2
            * torch.exp(2 * n * k.log() - k - torch.lgamma(2 * n))
            / (2 * math.pi * n * radius**2)
        )
        shape = (
            row["light_x"],
            row["light_y"],
            ratio,
            torch.deg2rad(row["light_angle"]),
            n,
            radius / ratio.sqrt(),
        )
        return arcs + func.brightness_sersic(*shape, level, x, y, k)

    @torch.inference_mode()
    def render(batch: Any, is_noisy: bool) -> Any:
        binned = 4 * avg_pool2d(light(batch), 2)
        image = torch.fft.irfft2(torch.fft.rfft2(binned, size) * psf, size)[:, margin, margin]
        if not is_noisy:
            return image
        return (
            torch.poisson(image.clamp(min=0) * seconds + sky) - sky + read * torch.randn_like(image)
        ) / seconds

    return render


if __name__ == "__main__":
    sys.path.append(sys.argv[3])
    rates: list[Rate] = []
    for _ in sys.stdin:
        rates = rates or globals()[sys.argv[1]](Path(sys.argv[2]))
        print(*(rate() for rate in rates), flush=True)
