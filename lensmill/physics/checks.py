"""Checking the parameters of a mass or a light, which may come from a user's own scene."""

import math
from typing import Any, TypeVar

from lensmill.errors import SettingsError

T = TypeVar("T")
ANY = (-math.inf, math.inf)
POSITIVE = (math.ulp(0), math.inf)
AXIS_RATIO = (0.01, 1)


def require_within(part: object, **ranges: tuple[float, float]) -> None:
    """Raises unless each named field of a part is finite, and lies in its range, the ends included."""
    for name, (low, high) in ranges.items():
        if not (low <= (value := getattr(part, name)) <= high and math.isfinite(value)):
            wanted = {ANY: "", POSITIVE: " above 0"}.get((low, high), f" from {low:g} to {high:g}")
            raise SettingsError(f"{type(part).__name__}: {name} must be a finite number{wanted}, not {value}")


def changed(part: T, **fields: Any) -> T:
    """`dataclasses.replace` at a third of the cost, for a part that has cached nothing."""
    copy: Any = object.__new__(type(part))
    vars(copy).update(vars(part), **fields)
    if hasattr(copy, "__post_init__"):
        copy.__post_init__()
    return copy
