"""Choosing the runner, and watching a pipeline until it ends."""

import argparse
import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any, Self

from beam_pipelines.flags import Flags
from beam_pipelines.flags.main import LensFlags
from beam_pipelines.runners.allowance import default_worker_count
from beam_pipelines.runners.worker import ignore_lost_connections
from beam_pipelines.runners.workers import Workers
from beam_pipelines.terminal import say
from lensmill import errors, storage
from lensmill.errors import JobError, LensmillError, SettingsError

_WATCH_SECONDS = 0.1
_REPLACEMENT_SECONDS = 20
"""How long a job service has to replace a dead worker."""
_LOCAL_RUNNERS = ("direct", "fnapi")
_PORTABLE_RUNNERS = ("flink", "portable")
_REFUSED_RUNNERS = {"dask": "Beam's Dask runner silently drops one of two sinks and mixes tagged outputs"}
_LOCAL_ADDRESS = r"\[local\]|\[auto\]|embed|(https?://)?(localhost|127\.0\.0\.1)(:\d+)?/?"
_FLINK_DEFAULTS = ("--number_of_execution_retries=3", "--execution_retry_delay=1000")
_EARLY_FLAGS = (
    "runner",
    "direct_num_workers",
    "direct_running_mode",
    "parallelism",
    "environment_type",
    "flink_master",
    "job_endpoint",
)


class Engine:
    """Beam's options, and the runner that they choose.

    Local workers start before this process imports Beam, so that all load it at the same time.
    """

    def __init__(self, arguments: Sequence[str], flags: Flags) -> None:
        self.started = time.monotonic()
        self._arguments = list(arguments)
        self._flags = flags
        self._resources = contextlib.ExitStack()
        self._workers: Workers | None = None
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in _EARLY_FLAGS:
            early.add_argument(f"--{name}", nargs="?")
        self._early = early.parse_known_args(self._arguments)[0]
        self._runner = (self._early.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")

    def __enter__(self) -> Self:
        if self._runner in _REFUSED_RUNNERS:
            raise SettingsError(f"--runner: {_REFUSED_RUNNERS[self._runner]}; use another runner")
        with contextlib.ExitStack() as resources:
            if self._has_own_workers() and self._flags.runs_a_pipeline:
                self._workers = Workers(self._worker_count(), renders=isinstance(self._flags, LensFlags))
                resources.callback(self._workers.close)

            from beam_pipelines.runners.beam_internals import checked_options

            defaults = _FLINK_DEFAULTS if self._runner == "flink" else ()
            self._options = checked_options([*defaults, *self._arguments], self._flags.flag_names())
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def detaches(self) -> bool:
        """Whether `run` only submits the job."""
        return self._runner == "dataflow"

    def stop(self) -> None:
        """Cancels the job, and ends every process that was started for it."""
        self._resources.close()

    def check_paths(self, output: str, inputs: Iterable[str]) -> None:
        """Raises if the workers could not reach a path."""
        if not self.detaches:
            return
        from beam_pipelines.runners.dataflow import require_project

        require_project(self._options)
        if not storage.is_remote(output):
            raise SettingsError(
                f"--output_dir: Dataflow's workers cannot write {output}; give a gs:// folder"
            )
        for path in inputs:
            if not storage.is_remote(path):
                raise SettingsError(
                    f"{path} is on this machine, where Dataflow's workers cannot read it. Copy its folder "
                    "with `gcloud storage cp --recursive FOLDER gs://BUCKET/`, and give the gs:// path"
                )

    def pipeline(self, output: str) -> Any:
        """An empty pipeline, for a job that will write in or beside the folder `output`."""
        import apache_beam as beam

        self.check_paths(output, ())
        return beam.Pipeline(self._make_runner(output), self._options)

    def run(self, pipeline: Any, output: str, on_tick: Callable[[], object]) -> None:
        """Runs a pipeline that writes `output`, calling `on_tick` a few times a second."""
        ignore_lost_connections()
        if self._runner in _PORTABLE_RUNNERS:
            from beam_pipelines.runners import portable

            portable.prepare(pipeline.options, self._runner == "flink", self._workers, self._resources)
        # The runner gets a thread of its own, because it waits for ever on a worker that has died.
        result = self._watch(pipeline.run, on_tick)
        if self.detaches:
            from beam_pipelines.runners.dataflow import how_to_follow

            return say(how_to_follow(self._options, result.job_id(), output))
        try:
            state = self._watch(result.wait_until_finish, on_tick)
        except BaseException:
            wait([_in_thread(result.cancel)], timeout=5)
            raise
        if state not in ("DONE", None):
            raise JobError(f"the job ended as {state}. The same command resumes it")

    def _watch(self, work: Callable[[], Any], on_tick: Callable[[], object]) -> Any:
        outcome = _in_thread(work)
        patience = _REPLACEMENT_SECONDS if self._runner in _PORTABLE_RUNNERS else 0
        while not wait([outcome], _WATCH_SECONDS).done:
            if self._workers and (trouble := self._workers.trouble(patience)):
                raise trouble
            on_tick()
        if error := outcome.exception():
            raise (self._workers and self._workers.trouble(0)) or _explained(error)
        return outcome.result()

    def _has_own_workers(self) -> bool:
        early = self._early
        if self._runner in _LOCAL_RUNNERS:
            return early.direct_running_mode in (None, "multi_processing")
        addresses = filter(None, (early.flink_master, early.job_endpoint))
        is_here = all(re.fullmatch(_LOCAL_ADDRESS, address) for address in addresses)
        return self._runner in _PORTABLE_RUNNERS and is_here and not early.environment_type

    def _worker_count(self) -> int:
        flag = "direct_num_workers" if self._runner in _LOCAL_RUNNERS else "parallelism"
        wanted = getattr(self._early, flag) or "0"
        if not wanted.isdecimal():
            raise SettingsError(f"--{flag}: should be a whole number, not {wanted!r}")
        return int(wanted) or default_worker_count()

    def _make_runner(self, output: str) -> Any:
        from apache_beam.runners import create_runner

        from beam_pipelines.runners import beam_internals, dataflow

        if self._runner in _LOCAL_RUNNERS:
            return beam_internals.local_runner(self._options, self._workers, self._resources)
        if self.detaches:
            dataflow.prepare(self._options, output, self._resources)
        try:
            return create_runner(self._early.runner)
        except ValueError as error:
            raise SettingsError(f"--runner: {error}") from None


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    """Starts work in a thread that does not keep the process alive."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _explained(error: BaseException) -> LensmillError:
    """Finds our own error in the text that a runner makes of a worker's traceback."""
    if found := re.findall(r"lensmill\.errors\.(\w+): (.+?)(?: \[while running|$)", str(error), re.MULTILINE):
        return getattr(errors, found[-1][0])(found[-1][1])
    if isinstance(error, LensmillError):
        return type(error)(str(error).partition(" [while running")[0])
    return JobError(f"the runner failed: {type(error).__name__}: {error}")
