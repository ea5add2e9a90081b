"""The forward model in each library: deflection, warp, PSF and noise, with new inputs for each lens.

python -m benchmarks.contenders.forward_models LIBRARY loads the library, then answers each line of input,
`SCENES.npz IMAGES.npy`, with the CPU seconds that a lens takes. It saves the noiseless images.
"""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Scenes = Mapping[str, Any]
Render = Callable[[float], Any]
"""Renders every scene, with this much noise."""


def lensmill(scenes: Scenes) -> list[Render]:
    from lensmill.physics.deflection import deflect
    from lensmill.physics.noise import add_noise
    from lensmill.physics.psf import blur, gaussian_taps
    from lensmill.physics.ray_tracing import warp
    from lensmill.seeds import generator

    fov, source_fov, rng = float(scenes["fov"]), float(scenes["source_fov"]), generator(0)

    def render(noise: float) -> Any:
        images = []
        for kappa, source, fwhm in zip(scenes["kappa"], scenes["source"], scenes["fwhm"], strict=True):
            traced = warp(source, source_fov, deflect(kappa, fov, "standard"), fov, "standard")
            images.append(blur(traced, gaussian_taps(fwhm, 21, len(kappa), fov, "standard")))
            add_noise(images[-1], noise, rng)
        return images

    return [render]


def lenstronomy(scenes: Scenes) -> list[Render]:
    """The deflections go straight to the source, with no interpolating lens model between."""
    from lenstronomy.ImSim.Numerics.convolution import PixelKernelConvolution
    from lenstronomy.LensModel.convergence_integrals import deflection_from_kappa_grid
    from lenstronomy.LightModel.Profiles.interpolation import Interpol
    from lenstronomy.Util import image_util, util

    pixels = scenes["kappa"].shape[-1]
    step, source_step = scenes["fov"] / pixels, scenes["source_fov"] / scenes["source"].shape[-1]
    x, y = util.make_grid(pixels, step)

    def render(noise: float) -> Any:
        images = []
        for kappa, source, psf in zip(scenes["kappa"], scenes["source"], scenes["psf"], strict=True):
            alpha_x, alpha_y = deflection_from_kappa_grid(kappa, step)
            light = Interpol().function(x - alpha_x.ravel(), y - alpha_y.ravel(), source, scale=source_step)
            image = PixelKernelConvolution(psf, "fft").convolution2d(light.reshape(pixels, pixels))
            images.append(image + image_util.add_background(image, noise))
        return images

    return [render]


def caustics(scenes: Scenes) -> list[Render]:
    """In float32 under `torch.vmap`, at several batch sizes, with a separable PSF like ours."""
    import caustics
    import torch
    from torch.nn.functional import conv2d

    torch.set_num_threads(1)
    pixels = scenes["kappa"].shape[-1]
    step = float(scenes["fov"]) / pixels
    lens = caustics.PixelatedConvergence(step, caustics.FlatLambdaCDM(), 0.5, 1.5, shape=(pixels, pixels))
    # Its own kernels have an even side, which moves the mass by half a pixel. Centred ones cost the same.
    dx, dy = torch.meshgrid(*[torch.arange(-pixels, pixels) * step] * 2, indexing="xy")
    squared = (dx**2 + dy**2).clamp(min=1e-12)
    lens.ax_kernel, lens.ay_kernel, lens.convolution_mode = dx / squared, dy / squared, "fft"
    shape = scenes["source"].shape[1:]
    light = caustics.Pixelated(x0=0.0, y0=0.0, pixelscale=float(scenes["source_fov"]) / shape[0], shape=shape)
    x, y = caustics.utils.meshgrid(step, pixels)
    kappas, sources = torch.from_numpy(scenes["kappa"]), torch.from_numpy(scenes["source"])
    taps = torch.from_numpy(scenes["psf"].sum(axis=1))
    taps = torch.where(taps > 1e-9, taps, 0)
    trace = torch.vmap(lambda kappa, source: light.brightness(*lens.raytrace(x, y, [kappa]), [source]))

    def batched(size: int) -> Render:
        @torch.inference_mode()
        def render(noise: float) -> Any:
            images = []
            for kappa, source, tap in zip(
                kappas.split(size), sources.split(size), taps.split(size), strict=True
            ):
                image = trace(kappa, source)[None]
                for kernel in (tap[:, None, :, None], tap[:, None, None, :]):
                    image = conv2d(image, kernel, padding="same", groups=len(tap))
                images.extend((image[0] + noise * torch.randn_like(image[0])).numpy())
            return images

        return render

    return [batched(size) for size in (1, 4, 16, 64) if size <= len(kappas)]


def _seconds(render: Render) -> float:
    began = time.process_time()
    count = len(render(0.01))
    return (time.process_time() - began) / count


if __name__ == "__main__":
    best: dict[str, Render] = {}
    for line in sys.stdin:
        scene_file, image_file = line.rstrip("\n").split("\t")
        if scene_file not in best:
            settings = globals()[sys.argv[1]](dict(np.load(scene_file)))
            np.save(image_file, settings[0](0))
            best[scene_file] = min(settings, key=lambda render: min(_seconds(render), _seconds(render)))
        print(_seconds(best[scene_file]), flush=True)
