"""Drawn numbers: a constant, `{uniform: [a, b]}`, `{log_uniform: [a, b]}` or a truncated normal."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_serializer, model_validator

from lensmill.settings import Settings

if TYPE_CHECKING:
    from numpy.random import Generator

_LARGEST = 10_000


class Distribution(Settings):
    """Exactly one distribution. A constant is a uniform distribution whose ends are equal."""

    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    min: float | None = None
    max: float | None = None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that can be drawn."""
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        return self.uniform or self.log_uniform or (low, high)

    def draw(self, rng: "Generator") -> float:
        """One value. Every distribution uses one random number, so changing one moves no other draw."""
        return self.quantile(rng.random())

    def quantile(self, u: float) -> float:
        """The value that a uniform random number `u` draws. At 0.5 it is the median."""
        low, high = self.bounds
        if self.uniform or low == high:
            return low + u * (high - low)
        if self.log_uniform:
            return low * (high / low) ** u
        mean, scale, first, last = self._normal_range
        share = min(max(first + u * (last - first), math.ulp(0)), 1 - 2**-53)
        return min(max(mean + scale * NormalDist().inv_cdf(share), low), high)

    def density(self, value: float) -> float:
        """The probability density at a value that can be drawn. A constant has none."""
        low, high = self.bounds
        if self.normal:
            first, last = self._normal_range[2:]
            return NormalDist(*self.normal).pdf(value) / abs(last - first)
        return 1 / (high - low) if self.uniform else 1 / (value * math.log(high / low))

    @cached_property
    def _normal_range(self) -> tuple[float, float, float, float]:
        """Mean, signed scale, and the cumulative probability at each bound.

        A range above the mean is mirrored to below it, where small probabilities keep their digits.
        """
        assert self.normal
        mean, sd = self.normal
        scale = -sd if self.bounds[0] > mean else sd
        first, last = (math.erfc((mean - end) / scale / math.sqrt(2)) / 2 for end in self.bounds)
        return mean, scale, first, last

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (
            sum(distribution is not None for distribution in (self.uniform, self.log_uniform, self.normal))
            != 1
        ):
            raise ValueError("give a number, or one of uniform, log_uniform and normal")
        if not self.normal and (self.min, self.max) != (None, None):
            raise ValueError("min and max go with normal only")
        low, high = self.bounds
        if low > high:
            raise ValueError(f"the lower end, {low:g}, is above the upper end, {high:g}")
        if self.log_uniform and low <= 0:
            raise ValueError("log_uniform needs ends above 0")
        if self.normal and self.normal[1] <= 0:
            raise ValueError("the standard deviation must be above 0; for a constant, give a number")
        if self.normal and low < high and len(set(self._normal_range[2:])) == 1:
            raise ValueError("min and max lie too far out in the normal's tail")
        return self

    @model_serializer
    def _as_written(self) -> Any:
        if self.uniform and self.uniform[0] == self.uniform[1]:
            return self.uniform[0]
        return {name: value for name in type(self).model_fields if (value := getattr(self, name)) is not None}


def _from_constant(value: Any) -> Any:
    if isinstance(value, Mapping | Distribution):
        return value
    try:
        return {"uniform": (float(value), float(value))}
    except (TypeError, ValueError, OverflowError):
        raise ValueError("give a number, or a distribution such as {uniform: [a, b]}") from None


def _non_negative(distribution: Distribution) -> Distribution:
    if distribution.bounds[0] < 0:
        raise ValueError("must never be below 0" + ("; set min" if distribution.normal else ""))
    return distribution


def _positive(distribution: Distribution) -> Distribution:
    if distribution.bounds[0] <= 0:
        raise ValueError("must always be above 0" + ("; set min" if distribution.normal else ""))
    return distribution


def _moderate(distribution: Distribution) -> Distribution:
    """Unlike `within`, it lets a normal distribution go without a `max`."""
    if min(distribution.bounds[1], sum(distribution.normal) if distribution.normal else math.inf) > _LARGEST:
        raise ValueError(f"must not exceed {_LARGEST:,}")
    return distribution


def within(least: float, most: float) -> Callable[[Distribution], Distribution]:
    """A check that a distribution's every value lies in a range."""

    def check(distribution: Distribution) -> Distribution:
        if not least <= distribution.bounds[0] <= distribution.bounds[1] <= most:
            raise ValueError(
                f"must stay from {least:g} to {most:g}" + ("; set min and max" if distribution.normal else "")
            )
        return distribution

    return check


Drawn = Annotated[Distribution, BeforeValidator(_from_constant)]
DrawnNonNegative = Annotated[Drawn, AfterValidator(_non_negative)]
DrawnPositive = Annotated[Drawn, AfterValidator(_positive)]
DrawnSize = Annotated[DrawnPositive, AfterValidator(_moderate)]
DrawnOffset = Annotated[DrawnNonNegative, AfterValidator(_moderate)]
