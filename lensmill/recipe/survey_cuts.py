"""The `cuts` of a recipe that has a `survey`."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator

from lensmill.settings import (
    Natural,
    NonNegative,
    Settings,
    with_synonym,
)

_LIMITS = (
    "max_lens_magnitude",
    "min_images",
    "max_images",
    "min_magnification",
    "min_signal_to_noise",
    "min_contrast",
)
_PARTED_LIMITS = [(name, name.partition("_")) for name in _LIMITS]


class SurveyCuts(Settings):
    """What a survey's lens must satisfy. A negative must too, before its arcs are taken away."""

    min_images: Natural = Field(
        0,
        description="Reject lenses with fewer images of the source's centre, each magnified by 0.1 or more.",
    )
    max_images: Natural | None = Field(None, description="Reject lenses with more such images than this.")
    min_flux_magnification: NonNegative | None = Field(
        None, description="Reject lenses whose arcs have less than this many times the source's flux."
    )
    min_magnification: NonNegative = Field(0, description="Another name for min_flux_magnification.")
    min_signal_to_noise: NonNegative = Field(
        0, description="Reject lenses whose √Σ arcs² / variance, over all pixels and bands, is less."
    )
    max_lens_magnitude: float | None = Field(
        None, description="Reject lenses whose galaxy is fainter than this, in the reference band."
    )
    min_contrast: float = Field(
        0, ge=0, le=1, description="Reject lenses whose arcs are a smaller share of the light where they lie."
    )
    resolved: bool = Field(
        False,
        description="Reject lenses whose images the seeing blends, or whose arcs it hides (Collett 2015).",
    )

    @model_validator(mode="before")
    @classmethod
    def _merge_names(cls, values: Any) -> Any:
        return with_synonym(values, "min_flux_magnification", "min_magnification", "min_area_magnification")

    def failed_by(self, truth: Mapping[str, Any]) -> str | None:
        """The first cut that a candidate fails, of those that its truth so far decides."""
        for name, (side, _, column) in _PARTED_LIMITS:
            limit = getattr(self, name) if column in truth else None
            if limit is not None and (truth[column] < limit if side == "min" else truth[column] > limit):
                return name
        return "resolved" if self.resolved and truth.get("resolved") is False else None
