"""What this thread is doing, for a command to show while it plans a job. By default nobody is told."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeVar

T = TypeVar("T")
_STRIDE = 100


class Listener(Protocol):
    """Shows the work."""

    def begin(self, step: str | None) -> None:
        """A step lasts until the next. With None, nothing is to be shown until then."""

    def advance(self, detail: str | None) -> None:
        """How far a long loop within the step has come; None at its end."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def told_to(listener: Listener) -> Iterator[None]:
    """Has `listener` told of the work within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        listener.begin(None)
        _listener.reset(token)


def begin(step: str | None) -> None:
    """Names the work that follows. None leaves the terminal to other output."""
    if listener := _listener.get():
        listener.begin(step)


def counted(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """The `total` items. If they are many, the listener hears how many have been taken."""
    if total < _STRIDE or not (listener := _listener.get()):
        yield from items
        return
    for number, item in enumerate(items):
        if number % _STRIDE == 0:
            listener.advance(f"{label}: {number:,}/{total:,}")
        yield item
    listener.advance(None)
