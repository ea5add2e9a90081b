"""The settings that name a survey's files: a band in each file, in each extension, or along an axis."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Discriminator, Field, Tag, model_validator

from lensmill.errors import SettingsError
from lensmill.settings import Location, Settings

T = TypeVar("T")
ByBand = Annotated[
    Annotated[T, Tag("<one>")] | Annotated[list[T], Field(min_length=1), Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list | tuple) else "<one>"),
]
"""One value for all bands, or a list with one for each."""
ZeroPoint = Annotated[float, Field(ge=-50, le=50)]
PixelScale = Annotated[float, Field(ge=1e-6, le=3600)]
Oversampling = Annotated[
    float, Field(ge=0.1, le=32, description="A PSF's samples along a pixel's side. At 1, its header decides.")
]
WeightType = Literal["rms", "variance", "inverse_variance"]
_KEY = "Which array or FITS extension, by name or number; or a list with one for each band."


class BandFiles(Settings):
    """Images in one band or several. In a path or a key, `{band}` stands for each band's name."""

    path: ByBand[Location] = Field(
        description="A file, folder or glob of FITS, NumPy or HDF5 files; or a list with one for each band."
    )
    key: ByBand[str] | None = Field(None, description=_KEY)
    zero_point: ByBand[ZeroPoint] | None = Field(
        None, description="The AB magnitude of a value of 1, or a list of them; the header's if unset."
    )


class SkyImages(BandFiles):
    """A survey's cut-outs or mosaics."""

    pixel_scale: ByBand[PixelScale] | None = Field(
        None, description="Side of a pixel in arcseconds, or a list of them; the header's if unset."
    )
    weight_path: ByBand[Location] | None = Field(
        None, description="The files of the weight maps, if they are not in the images' own."
    )
    weight_key: ByBand[str] | None = Field(None, description="The array or extension of the weight maps.")
    weight_type: WeightType | None = Field(
        None, description="What a weight map holds; by its name, such as RMS, VAR or WHT, if unset."
    )
    subtract_sky: bool = Field(False, description="Subtract the sky's level, as measured in each cut-out.")

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.weight_type and not (self.weight_path or self.weight_key):
            raise ValueError("weight_type has no effect without weight_path or weight_key")
        return self


class PsfFiles(Settings):
    """Images of a PSF."""

    path: ByBand[Location] | None = Field(None, description="The PSFs' files; the images' own if unset.")
    key: ByBand[str] | None = Field(None, description=_KEY)
    oversampling: Oversampling = 1
    pixel_scale: ByBand[PixelScale] | None = Field(
        None, description="Side of a sample in arcseconds, in place of `oversampling`."
    )
    effective: bool | None = Field(
        None, description="Whether the pixel's blur is in the image. If unset, it is at one sample a pixel."
    )
    recentre: bool = Field(True, description="Centre it on its core. If false, its middle is its centre.")


def by_band(section: Settings, name: str, bands: Sequence[str]) -> list[Any]:
    """A setting's value in each band, with the band's name in place of `{band}`."""
    value = getattr(section, name)
    values = value if isinstance(value, list) else [value] * len(bands)
    if len(values) != len(bands):
        raise SettingsError(
            f"{name} lists {len(values)}, and the bands are {', '.join(bands)}; give one, or one for each"
        )
    return [
        each.replace("{band}", band) if isinstance(each, str) else each
        for each, band in zip(values, bands, strict=True)
    ]


def paths_of(sections: Sequence[Settings | None], bands: Sequence[str]) -> list[str]:
    """The distinct paths that some sections name."""
    named = (
        (each, name) for each in sections for name in ("path", "weight_path") if getattr(each, name, None)
    )
    return list(dict.fromkeys(path for each, name in named if each for path in by_band(each, name, bands)))
