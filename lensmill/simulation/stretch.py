"""A survey's image as 8-bit colours."""

import numpy as np

from lensmill.arrays import Image
from lensmill.recipe.survey import Survey


def stretched(image: Image, survey: Survey) -> Image:
    """From [bands, y, x] to [y, x, 3], by the survey's `stretch`."""
    stretch, names = survey.stretch, survey.band_names
    assert stretch
    chosen = [names.index(name) for name in stretch.bands or (names[-1], names[len(names) // 2], names[0])]
    zero_points = np.array([survey.bands[number].zero_point for number in chosen])
    flux = image[chosen].transpose(1, 2, 0) * (
        stretch.scales * 10 ** (0.4 * (stretch.zero_point - zero_points))
    )
    driver = (
        stretch.alpha * stretch.q * (flux.sum(axis=-1, keepdims=True) if stretch.kind == "lupton" else flux)
    )
    compression = np.divide(np.arcsinh(driver), driver, out=np.ones_like(driver), where=driver != 0)
    return np.floor(255 * np.clip(stretch.alpha * flux * compression, 0, 1)).astype(np.float32)
