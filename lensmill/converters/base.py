"""What a converter is: a list of items, the files that they go to, and a way to encode them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray

from lensmill import storage
from lensmill.converters.settings import ConverterSettings
from lensmill.datasets.manifest import fingerprint
from lensmill.errors import InputError, SettingsError
from lensmill.records.example import Features
from lensmill.records.slots import Rejection
from lensmill.settings import CompressionName, suggestion

S = TypeVar("S", bound=ConverterSettings)
Stream = Iterable[Features | Rejection]


class PlannedFile(NamedTuple):
    """A file, and the numbers of the items in it. `part` is its level or fold."""

    name: str
    items: range
    part: str = ""


@dataclass
class Notes:
    """What one task learns beside its records. It is kept with their receipts."""

    part: str = ""
    skipped: list[str] = field(default_factory=list)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


class Converter(ABC, Generic[S]):
    """The driver builds one, which lists the inputs and checks all that is quick to check.

    Workers get a copy without `items`, and each task's own items.
    """

    kind: ClassVar[str]
    reserved: ClassVar[str] = ""
    """See `Plan.reserved`."""

    def __init__(self, settings: S) -> None:
        self.settings = settings
        self.folder = settings.output_dir
        self.compression: CompressionName = "NONE"
        self.items: Sequence[Any] = ()
        self.files: list[PlannedFile] = []
        self.items_per_task = 256
        self.sidecar_names: list[str] = []
        self.inputs: dict[str, str] = {}
        """A fingerprint of each input."""
        self.watched: list[storage.Entry] = []
        """See `Plan.watched`."""
        self.described: dict[str, Any] = {}
        """Further fields of the manifest."""
        self.left_out: Counter[str] = Counter()
        self.skipped: list[str] = []

    @abstractmethod
    def convert(self, items: Sequence[Any], notes: Notes) -> Iterable[Stream]:
        """For each file that holds these items, an element for each of them.

        If there are several such files, the inputs are read before this returns.
        """

    def sidecars(self, notes: Iterable[Notes]) -> Mapping[str, bytes]:
        """The format's further files, once every task has left its notes. It may add to `described`."""
        return {}

    def paths_for_workers(self) -> Iterable[str]:
        """The inputs that workers must be able to read."""
        return self.inputs

    def fingerprint(self, files: list[storage.Entry], below: str = "") -> str:
        """The fingerprint of some input files, which are watched from now on."""
        self.watched += files
        return fingerprint(files, below)

    def excuse(self, error: InputError) -> str:
        """The line that lists a bad input; without `skip_bad`, the error goes on."""
        if not self.settings.skip_bad:
            raise type(error)(
                f"{error}{'' if str(error).endswith('?') else '.'} With skip_bad, it is left out"
            ) from None
        return str(error)

    def skip(self, error: InputError, reason: str) -> None:
        """Leaves out an input that is found bad while planning, or raises."""
        self.skipped.append(self.excuse(error))
        self.left_out[reason] += 1

    def hint(self, wrong: str, known: Iterable[str]) -> str:
        """The end of a message about an unknown name. `skip_bad` gets none, for each searches every name."""
        return "" if self.settings.skip_bad else f"; {suggestion(wrong, known)}"

    def require_any(self, found: object, what: str) -> None:
        """Raises if there is nothing to convert."""
        if not found:
            cause = (
                f", after {len(self.skipped):,} were skipped, such as {self.skipped[0]}"
                if self.skipped
                else ""
            )
            raise InputError(f"there are no {what} to convert{cause}")

    def require_outside(self, folder: str) -> None:
        """Raises if the output lies in a folder whose every file is an input."""
        if storage.is_within(self.folder, folder):
            raise SettingsError(f"output_dir lies in the input {folder}, where it would be read; move it out")


class ItemConverter(Converter[S]):
    """A converter whose items succeed or fail one by one."""

    bad_reason: ClassVar[str] = "bad_images"

    @abstractmethod
    def example(self, item: Any, notes: Notes) -> Features | Rejection:
        """One item's features. An `InputError` names the item."""

    def convert(self, items: Sequence[Any], notes: Notes) -> Iterable[Stream]:
        return [self._examples(items, notes)]

    def _examples(self, items: Sequence[Any], notes: Notes) -> Iterator[Features | Rejection]:
        for item in items:
            try:
                yield self.example(item, notes)
            except InputError as error:
                notes.skipped.append(self.excuse(error))
                yield Rejection(self.bad_reason)


def shard_names(base: str, shards: int, suffix: str = "") -> list[str]:
    """Such as `base-00000-of-00002`."""
    return [f"{base}-{shard:05d}-of-{shards:05d}{suffix}" for shard in range(shards)]


def dealt_names(base: str, shards: int) -> list[str]:
    """The names of files that are dealt examples in turn: one file has the bare name."""
    return shard_names(base, shards) if shards > 1 else [base]
