"""Every use of Beam's private parts: the local runner, the parser of its options, and a worker's harness.

The local runner is `FnApiRunner`, served by our own worker processes. Beam's `DirectRunner` would first try
to download Prism. Its own worker processes get no pipeline options, cannot start from a path with a space,
and hang the job when one dies.
"""

import argparse
import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import patch
from urllib.parse import quote

import grpc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import (
    DirectOptions,
    FlinkRunnerOptions,
    PipelineOptions,
    _BeamArgumentParser,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.portability.fn_api_runner.worker_handlers import GrpcWorkerHandler, WorkerHandler
from apache_beam.runners.worker import sdk_worker, sdk_worker_main
from apache_beam.transforms.environments import Environment

import transforms  # noqa: F401  (shows the options to the storage)
from beam_pipelines.flags import unknown_flag
from beam_pipelines.runners.workers import Workers
from lensmill.errors import SettingsError

_URN = "lensmill:environment:local_workers:v1"
_LONGEST_SOCKET_FOLDER = 70
"""Bytes. The whole path of a socket may have 103 on macOS."""


@Environment.register_urn(_URN, bytes)
class _LocalEnvironment(Environment):
    def __init__(self, key: bytes) -> None:
        super().__init__()
        self._key = key

    def to_runner_api_parameter(self, context: Any) -> tuple[str, bytes]:
        return _URN, self._key

    @staticmethod
    def from_runner_api_parameter(payload: bytes, *_: Any) -> "_LocalEnvironment":
        return _LocalEnvironment(payload)


@WorkerHandler.register_environment(_URN, bytes)
class _LocalHandler(GrpcWorkerHandler):
    assigners: ClassVar[dict[bytes, Callable[[str, str], None]]] = {}

    def __init__(self, key: bytes, state: Any, provision_info: Any, grpc_server: Any) -> None:
        super().__init__(state, provision_info, grpc_server)
        self._key = key

    def start_worker(self) -> None:
        self.assigners[self._key](self.worker_id, self.control_address)

    def stop_worker(self) -> None:
        """A worker ends by itself when its connection closes."""


@contextlib.contextmanager
def _private_sockets() -> Iterator[None]:
    """Has the runner listen on Unix sockets in a folder that only this user can enter.

    It would listen on every interface with no authentication, and it unpickles what it is sent.
    """
    is_short = len(tempfile.gettempdir().encode()) <= _LONGEST_SOCKET_FOLDER
    with tempfile.TemporaryDirectory(prefix="lensmill-", dir=None if is_short else "/tmp") as folder:
        addresses = (f"unix:{quote(folder)}/{number}" for number in count())

        def server(*arguments: Any, **options: Any) -> Any:
            made, address = grpc.server(*arguments, **options), next(addresses)
            made.add_insecure_port(address)
            made.add_insecure_port = lambda _: address
            return made

        with (
            patch.object(worker_handlers, "grpc", SimpleNamespace(server=server)),
            patch.object(GrpcWorkerHandler, "port_from_worker", lambda _, address: address),
        ):
            yield


def local_runner(
    options: PipelineOptions, workers: Workers | None, resources: contextlib.ExitStack
) -> FnApiRunner:
    """A runner that sends its bundles to `workers`, or runs them in this process."""
    resources.enter_context(_private_sockets())
    if workers is None:
        return FnApiRunner()
    for_workers = options.get_all_options(drop_default=True)
    key = str(id(workers)).encode()
    _LocalHandler.assigners[key] = lambda worker_id, address: workers.assign(worker_id, address, for_workers)
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers = workers.count
    direct.direct_running_mode = None  # Each of Beam's modes would replace the environment.
    return FnApiRunner(default_environment=_LocalEnvironment(key))


FLINK_OPTIONS = {
    "number_of_execution_retries": int,
    "execution_retry_delay": int,
    "execution_mode_for_batch": str,
    "flink_conf_dir": str,
    "max_bundle_size": int,
    "max_bundle_time_millis": int,
}
"""Options that only Flink's job server declares."""


def checked_options(arguments: Sequence[str], own_flags: Iterable[str]) -> PipelineOptions:
    """The options, put in force for the driver's own reading and writing."""
    parser = _BeamArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False, conflict_handler="resolve"
    )
    for name, kind in FLINK_OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind)
    for group in {each.__name__: each for each in PipelineOptions.__subclasses__()}.values():
        group._add_argparse_args(parser)
    try:
        known, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise SettingsError(str(error)) from None
    if others:
        raise unknown_flag(others[0], [*own_flags, *vars(known)])
    # Runners log each failure at length, partly to the root logger. The command says it once, in words.
    logging.getLogger().addHandler(logging.NullHandler())
    options = PipelineOptions(list(arguments))
    FileSystems.set_options(options)
    return options


def serve(assignment: dict[str, str]) -> None:
    """Works for the runner that `assignment` names, until its connection closes."""
    sdk_worker.print = lambda *_, **__: None  # It prints each failed bundle's traceback; we report them.
    _, harness, _ = sdk_worker_main.create_harness(assignment)
    with contextlib.suppress(grpc.RpcError):
        harness.run()


def flink_job_server(options: PipelineOptions) -> tuple[list[Any], str]:
    """The command that starts Beam's job server for Flink, and the address that it will listen on."""
    from apache_beam.runners.portability.flink_runner import FlinkJarJobServer, FlinkRunner

    flink = options.view_as(FlinkRunnerOptions)
    flink.flink_master = FlinkRunner.add_http_scheme(flink.flink_master)
    return FlinkJarJobServer(options).subprocess_cmd_and_endpoint()
