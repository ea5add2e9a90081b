"""A `Simulator` as a loader's input: fresh examples, in flat memory, with no files."""

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from lensmill.errors import SettingsError
from lensmill.load.decoder import Example, RecordDecoder
from lensmill.load.options import LoaderOptions
from lensmill.records.layout import LayoutFinder
from lensmill.settings import suggestion

if TYPE_CHECKING:
    from lensmill.simulator import Simulator

_STRETCH = 250
"""Consecutive examples are drawn from the same few parents in memory, so only whole stretches jump about."""


class Simulated:
    """The examples of a simulator, each as the files of a run would give it."""

    def __init__(self, simulator: "Simulator", reading: LoaderOptions) -> None:
        from lensmill.simulator import Simulator, varying_features

        if not isinstance(simulator, Simulator):
            raise SettingsError(f"a loader takes a path or a Simulator, not a {type(simulator).__name__}")
        if reading.split not in (None, simulator.split) or reading.resolution:
            raise SettingsError(
                "a Simulator is one split, and no pyramid; give `split` to the Simulator itself"
            )
        self._simulator = simulator
        self._reading = reading
        (first := LayoutFinder()).add(simulator[0])
        features = dict(first.layout.features)
        for name in varying_features(simulator):
            features[name] = features[name].model_copy(update={"shape": (None, None)})
        layout = first.layout.model_copy(update={"features": features})
        self.decoder = RecordDecoder(layout, is_complete=True)
        for name in set(reading.features or ()) - self.decoder.fields.keys():
            raise SettingsError(
                f"features: the records have no {name!r}; {suggestion(name, self.decoder.fields)}"
            )
        if reading.features:
            self.decoder = RecordDecoder(layout, is_complete=True, keys=tuple(reading.features))

    def examples(self, rng: np.random.Generator, worker: int = 0, workers: int = 1) -> Iterator[Example]:
        """One worker's part of a pass. Hosts, and the workers of each, are dealt the examples in turn."""
        reading = self._reading
        indices = range(reading.host, len(self._simulator), reading.num_hosts)[: reading.take][
            worker::workers
        ]
        for position in _shuffled(len(indices), rng) if reading.shuffle else range(len(indices)):
            yield self.decoder.decode(self._simulator[indices[position]].to_bytes())


def _shuffled(length: int, rng: np.random.Generator) -> Iterator[int]:
    """Each number below `length` once. A stride that is prime to their number visits every stretch."""
    stretches = -(-length // _STRETCH)
    first, least = rng.integers(max(stretches, 1), size=2).tolist()
    stride = next(each for each in count(least + 1) if np.gcd(each, stretches) == 1) if length else 1
    for start in ((first + step * stride) % stretches * _STRETCH for step in range(stretches)):
        yield from (start + rng.permutation(min(_STRETCH, length - start))).tolist()
