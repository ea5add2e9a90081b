"""A worker process. It serves the runner that its input names, and ends at once if that input does.

So no worker outlives its driver, however that ends. Errors go back as lines of JSON on the file
descriptor given as the argument, because a runner reports them late, as text, or not at all.
"""

import gc
import json
import logging
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import TextIO

from lensmill.errors import LensmillError


class _Reporter(logging.Handler):
    """Beam logs each failed bundle from within its `except` block, where the exception is at hand."""

    def __init__(self, reports: TextIO) -> None:
        super().__init__(logging.ERROR)
        self._reports = reports

    def emit(self, record: logging.LogRecord) -> None:
        if (error := sys.exception()) and str(record.msg).startswith("Error processing instruction"):
            print(json.dumps(_describe(error)), file=self._reports, flush=True)


def _describe(error: BaseException) -> dict[str, str]:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, LensmillError):
            return {"error": type(cause).__name__, "message": str(cause).partition(" [while running")[0]}
        cause = cause.__cause__ or cause.__context__
    return {"error": "JobError", "message": "a worker failed:\n" + "".join(traceback.format_exception(error))}


def ignore_lost_connections() -> None:
    """When a worker or its driver ends, each of Beam's threads at the other end would print a traceback."""
    import grpc

    usual = threading.excepthook
    threading.excepthook = lambda failure: (
        None if issubclass(failure.exc_type, grpc.RpcError) else usual(failure)
    )


def collect_garbage_seldom() -> None:
    """At Python's usual threshold, a quarter of the time to import the libraries goes on collecting."""
    gc.set_threshold(200_000, 10, 10)


def _warm_up(is_needed: Callable[[], bool]) -> None:
    """Loads what rendering uses, for as long as the driver is still planning."""
    import numpy as np

    from lensmill.physics.einstein_radius import einstein_radius

    for load in (lambda: einstein_radius(np.ones((2, 2), np.float32), 1), lambda: import_module("galsim")):
        if not is_needed():
            load()


def _listen(assignments: queue.Queue[dict[str, str]]) -> None:
    for line in sys.stdin:
        assignments.put(json.loads(line))
    os._exit(0)


def main() -> None:
    """Loads the libraries while the driver plans, then serves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_seldom()
    assignments: queue.Queue[dict[str, str]] = queue.Queue()
    threading.Thread(target=_listen, args=[assignments], daemon=True).start()
    logging.getLogger().addHandler(_Reporter(os.fdopen(int(sys.argv[1]), "w")))

    from beam_pipelines.runners.beam_internals import serve

    if sys.argv[2:] == ["--renders"]:
        _warm_up(lambda: not assignments.empty())
    ignore_lost_connections()
    serve(assignments.get())
    os._exit(0)


if __name__ == "__main__":
    main()
