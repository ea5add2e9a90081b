"""What the transforms share: checked settings, counters, and the shape of a source."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import apache_beam as beam
import numpy as np
import xxhash
from apache_beam.metrics import Metrics

from lensmill import seeds
from lensmill.datasets.existing_runs import ExistingRun, refuse_own_inputs
from lensmill.datasets.output import Destination, Output
from lensmill.datasets.plan import Plan, Task
from lensmill.datasets.producers import Producer
from lensmill.datasets.shards import Element
from lensmill.errors import InputError
from lensmill.records.record import Record
from lensmill.records.slots import RawRecord, Rejection, rejections_in
from lensmill.settings import Settings
from transforms import storage_options  # noqa: F401  (every worker that loads a transform needs it)

S = TypeVar("S", bound=Settings)


def count(name: str, amount: int = 1) -> None:
    """Adds to one of the counters in Beam's namespace `lensmill`."""
    Metrics.counter("lensmill", name).inc(amount)


def displayed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as Beam's display data, which holds numbers and text only."""
    simple = (str, bool, int, float)
    return {k: v if isinstance(v, simple) else json.dumps(v) for k, v in values.items() if v is not None}


class Sink(NamedTuple):
    """What a transform that writes a folder tells the driver of its pipeline."""

    output: Output
    overwrite: bool
    repair: bool
    paths: Iterable[str]
    """What the workers will read."""
    records: int | None
    """How many are to be written, where that is known."""
    is_shuffled: bool = False
    rows: int | None = None
    """How many the shuffle takes in, if that differs from `records`."""


@dataclass
class PipelineFiles:
    """The files that all branches of one pipeline read and replace."""

    read: list[str] = field(default_factory=list)
    replaced: list[ExistingRun] = field(default_factory=list)
    take_folder: Callable[[Sink], None] | None = None
    """If set, each sink calls it as it is applied, and the job does not have to take the folder."""

    @staticmethod
    def of(pipeline: beam.Pipeline) -> "PipelineFiles":
        """The one that belongs to `pipeline`."""
        return _FILES.setdefault(pipeline, PipelineFiles())

    def declare(self, read: Iterable[str] = (), replaced: Iterable[ExistingRun] = ()) -> None:
        """Notes what a transform reads or replaces, and raises if any branch does the other."""
        self.read += read
        self.replaced += replaced
        refuse_own_inputs(self.read, self.replaced)


_FILES: WeakKeyDictionary[beam.Pipeline, PipelineFiles] = WeakKeyDictionary()


def generator_for(record: Record, seed: int, purpose: str) -> np.random.Generator:
    """Random numbers for one record: by its slot's number, or by its content if it has no slot."""
    if record.slot:
        return seeds.generator(seed, purpose, record.slot.split, record.slot.number)
    return seeds.generator(seed, purpose, xxhash.xxh3_64_hexdigest(record.to_bytes()))


class Configured(beam.PTransform, Generic[S]):
    """A transform whose keyword arguments are checked settings."""

    def __init__(self, settings: S) -> None:
        super().__init__()
        self.settings = settings

    def described(self) -> dict[str, Any]:
        """The settings that decide its records."""
        return self.settings.model_dump(mode="json", exclude={"temp_dir", "overwrite", "repair"})

    def display_data(self) -> dict[str, Any]:
        return displayed(self.settings.as_json())


class MapRecords(beam.DoFn):
    """Applies a function to each record and counts it. A `Rejection` passes through."""

    def __init__(self, function: Callable[[Any], Any], counter: str) -> None:
        self._function = function
        self._counter = counter

    def process(self, element: Any) -> Iterator[Any]:
        if not isinstance(element, Rejection):
            try:
                element = self._function(element)
            except InputError as error:
                slot = getattr(element, "slot", None)
                raise InputError(
                    f"record {slot.number} of the input: {error}" if slot else str(error)
                ) from None
            count(self._counter)
        yield element


def map_records(
    records: beam.PCollection, function: Callable[[Any], Any], counter: str, to: type
) -> beam.PCollection:
    """`MapRecords`, with the type hint `to`, or `to | Rejection` if rejections may come in."""
    is_mixed = Rejection in getattr(records.element_type, "union_types", ())
    hint = beam.typehints.Union[to, Rejection] if is_mixed else to
    return records | counter.title().replace("_", "") >> beam.ParDo(
        MapRecords(function, counter)
    ).with_output_types(hint)


class Start(beam.DoFn):
    """The step of an `AfterAll`. A sink, applied later, may add `preparations` and `checks` to run first."""

    def __init__(self, function: Callable[..., Any], resumed: Output | None) -> None:
        self.resumed = resumed
        self.preparations: list[Callable[[], None]] = []
        self.checks: list[Callable[[], None]] = []
        self._function = function

    def process(self, _, *lists):  # type: ignore[no-untyped-def]  # Beam misreads a hint on `*lists`.
        for action in (*self.preparations, *self.checks):
            action()
        return self._function(*lists)


class AfterAll(beam.PTransform):
    """Calls `function` once, with each collection of `after` as a list, when all are complete.

    The result is what `function` yields. The collections must be small. Give `resumed` if the steps that
    follow leave out what is finished there.
    """

    def __init__(
        self, function: Callable[..., Any], *after: beam.PCollection, resumed: Output | None = None
    ) -> None:
        super().__init__()
        self._start = Start(function, resumed)
        self._after = after

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        call = beam.ParDo(self._start, *map(beam.pvalue.AsList, self._after))
        return start | beam.Impulse() | "Call" >> call.with_output_types(Any)


class FanOut(AfterAll):
    """`AfterAll`, whose results go to all workers as tasks.

    Unlike `Reshuffle`, numbering them lets the local runner hand them out in turn, and so evenly.
    """

    def __init__(
        self, make_tasks: Callable[..., Any], *after: beam.PCollection, resumed: Output | None = None
    ) -> None:
        super().__init__(lambda *lists: enumerate(make_tasks(*lists)), *after, resumed=resumed)

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        numbered = super().expand(start)
        numbered.element_type = beam.typehints.KV[int, beam.typehints.Any]
        return (
            numbered
            | beam.GroupByKey()
            | "Tasks" >> beam.FlatMap(lambda group: group[1]).with_output_types(Any)
        )


def _require_path(element: object, name: str) -> tuple[()]:
    if not isinstance(element, str | None):
        raise InputError(
            f"{name} makes its own records, so it would discard the {type(element).__name__} that it was "
            "given. Apply it to the pipeline, or to the paths from a step that it must wait for"
        )
    return ()


class _Produce(beam.DoFn):
    def __init__(self, producer: Producer, plan: Plan, resumed: Output | None, keep_rejections: bool) -> None:
        self._producer = producer
        self._plan = plan
        self._resumed = resumed
        self._keep_rejections = keep_rejections

    def process(self, task: Task) -> Iterator[Element]:
        made = 0
        for element in self._producer.unfinished(self._plan, task, self._resumed):
            for reason, amount in rejections_in(element):
                count(f"rejected_{reason}", amount)
            made += not isinstance(element, Rejection)
            if self._keep_rejections or not isinstance(element, Rejection):
                yield element
        count(f"{self._producer.kind.kind if self._producer.kind else 'raw'}_records", made)


class ProducerTransform(beam.PTransform):
    """A root transform whose elements carry slots, for `WriteDataset(output, plan=source.plan)`.

    With `resume=output`, shards that are finished there are not made again. Applied to the paths that
    another step gives, it starts once that step is complete.
    """

    def __init__(
        self,
        producer: Producer,
        settings: Mapping[str, Any],
        examples_per_shard: int | None,
        resume: Destination | None = None,
        keep_rejections: bool = False,
    ) -> None:
        super().__init__()
        self._producer = producer
        self._settings = settings
        self._examples_per_shard = examples_per_shard
        self._resume = resume
        self._keep_rejections = keep_rejections

    @cached_property
    def plan(self) -> Plan:
        """The shards that the elements belong to, and all that decides their content."""
        return replace(self._producer.plan(self._examples_per_shard), settings=self._settings)

    def display_data(self) -> dict[str, Any]:
        return displayed(self._settings)

    def expand(self, upstream: Any) -> beam.PCollection:
        kind = self._producer.kind or RawRecord
        hint = beam.typehints.Union[kind, Rejection] if self._keep_rejections else kind
        produce = beam.ParDo(_Produce(self._producer, self.plan, self._resumed, self._keep_rejections))
        return self._tasks(upstream) | "Produce" >> produce.with_output_types(hint)

    @property
    def _resumed(self) -> Output | None:
        return None if self._resume is None else Output.at(self._resume, self.plan)

    def _tasks(self, upstream: Any) -> beam.PCollection:
        producer, plan, after = self._producer, self.plan, []
        PipelineFiles.of(upstream.pipeline).declare(read=plan.inputs)
        if isinstance(upstream, beam.PCollection):
            after.append(upstream | "Wait" >> beam.FlatMap(_require_path, type(self).__name__))
        return upstream.pipeline | FanOut(lambda *_: producer.tasks(plan), *after, resumed=self._resumed)
