"""The two conventions for where pixels lie."""

from typing import Annotated, Literal

from pydantic import Field

Convention = Annotated[
    Literal["standard", "censai"],
    Field(description="Where pixels lie: as in lenstronomy and caustics, or as in Censai's networks."),
]


def pixel_spacing(convention: Convention, fov: float, pixels: int) -> float:
    """Arcseconds between pixel centres. Both conventions centre the grid on 0.

    A `standard` field ends at the outer pixels' edges, a `censai` one at their centres.
    """
    return fov / (pixels - 1 if convention == "censai" else pixels)
