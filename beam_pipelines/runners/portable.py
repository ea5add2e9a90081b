"""Running through a job service: Flink's, or any other that speaks Beam's portable protocol."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
)
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from beam_pipelines.runners.beam_internals import flink_job_server
from beam_pipelines.runners.workers import Workers
from lensmill.errors import JobError, SettingsError

_START_SECONDS = 180
_TETHER = 'exec 3<&0; "$@" & child=$!; (read -r _ <&3; kill $child) & wait $child'
"""Runs a command until it ends or the shell's input does, which it does however the driver ends."""


class _WorkerPool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def __init__(self, workers: Workers, options: dict[str, Any]) -> None:
        self._workers = workers
        self._options = options

    def StartWorker(self, request: Any, context: Any) -> Any:
        self._workers.assign(request.worker_id, request.control_endpoint.url, self._options)
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request: Any, context: Any) -> Any:
        """A worker ends by itself when its connection closes."""
        return beam_fn_api_pb2.StopWorkerResponse()


def prepare(
    options: PipelineOptions, is_flink: bool, workers: Workers | None, resources: contextlib.ExitStack
) -> None:
    """Starts what the job needs on this machine, and completes the options."""
    if workers:
        _offer_workers(options, workers, resources)
    portable = options.view_as(PortableOptions)
    if (
        is_flink
        and not portable.job_endpoint
        and not options.view_as(FlinkRunnerOptions).flink_submit_uber_jar
    ):
        _start_flink_job_server(options, resources)
    elif not is_flink and not portable.job_endpoint:
        raise SettingsError("--job_endpoint: the portable runner needs the address of a job service")


def _offer_workers(options: PipelineOptions, workers: Workers, resources: contextlib.ExitStack) -> None:
    """Makes `workers` the job's external worker pool, on loopback, with a parallel task for each."""
    server = grpc.server(ThreadPoolExecutor(4))
    pool = _WorkerPool(workers, options.get_all_options(drop_default=True))
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    port = server.add_insecure_port("localhost:0")
    server.start()
    resources.callback(server.stop, None)
    portable, flink = options.view_as(PortableOptions), options.view_as(FlinkRunnerOptions)
    portable.environment_type, portable.environment_config = "EXTERNAL", f"localhost:{port}"
    portable.sdk_worker_parallelism = flink.parallelism = workers.count


def _start_flink_job_server(options: PipelineOptions, resources: contextlib.ExitStack) -> None:
    """Starts Beam's job server for Flink, tied to this process, and points the options at it.

    Beam downloads the server's jar unless `--flink_job_server_jar` names one.
    """
    java = options.view_as(JobServerOptions)
    if not shutil.which(java.job_server_java_launcher):
        raise SettingsError(f"--runner: Flink needs Java, and there is no `{java.job_server_java_launcher}`")
    java.artifacts_dir = java.artifacts_dir or resources.enter_context(tempfile.TemporaryDirectory())
    try:
        command, endpoint = flink_job_server(options)
    except (RuntimeError, ValueError, OSError) as error:
        raise SettingsError(f"--flink_job_server_jar: name a copy of the job server's jar: {error}") from None
    log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    tethered = ["sh", "-c", _TETHER, "sh", *map(str, command)]
    server = resources.enter_context(
        subprocess.Popen(tethered, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
    )
    deadline = time.monotonic() + _START_SECONDS
    while not _is_listening(endpoint):
        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            raise JobError(
                f"Flink's job server did not start:\n{log.read()[-2000:].decode(errors='replace')}"
            )
        time.sleep(0.2)
    options.view_as(PortableOptions).job_endpoint = endpoint


def _is_listening(endpoint: str) -> bool:
    host, port = endpoint.rsplit(":", 1)
    with contextlib.suppress(OSError), socket.create_connection((host, int(port)), timeout=1):
        return True
    return False
