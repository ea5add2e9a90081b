"""The worker processes on this machine: started early, watched, and never left behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any, TextIO

from lensmill import errors
from lensmill.errors import JobError, LensmillError

_ENVIRONMENT = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "no_grpc_proxy": "localhost"}


class Workers:
    """Processes that each wait to be told which runner to serve."""

    def __init__(self, count: int, renders: bool) -> None:
        """If the job `renders` lenses, waiting workers load what that takes."""
        self.count = count
        self._flags = ["--renders"] if renders else []
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[str]] = []
        self._errors: list[LensmillError] = []
        self._is_closed = False
        self._assigned = 0
        self._deaths: dict[int, tuple[float, int]] = {}
        self._idle = [self._start() for _ in range(count)]

    def assign(self, worker_id: str, control_address: str, options: dict[str, Any]) -> None:
        """Connects a waiting worker, or a new one, to a runner."""
        assignment = {
            "WORKER_ID": worker_id,
            "CONTROL_API_SERVICE_DESCRIPTOR": f'url: "{control_address}"',
            "PIPELINE_OPTIONS": json.dumps({"options": options}),
        }
        with self._lock, contextlib.suppress(BrokenPipeError):  # `trouble` reports a worker that is gone.
            if not self._is_closed:
                self._assigned += 1
                process = self._idle.pop() if self._idle else self._start()
                print(json.dumps(assignment), file=process.stdin, flush=True)

    def trouble(self, patience: float) -> LensmillError | None:
        """Why the job cannot go on, if it cannot.

        A runner that retries gets `patience` seconds to replace a dead worker, and judges for itself any
        failed bundle that is not the user's mistake.
        """
        if fatal := [each for each in self._errors if not patience or not isinstance(each, JobError)]:
            return fatal[0]
        for process in list(self._processes):
            if status := process.poll():
                noticed, assigned = self._deaths.setdefault(process.pid, (time.monotonic(), self._assigned))
                if not patience or (assigned == self._assigned and time.monotonic() - noticed > patience):
                    return _death_of(process.pid, status)
        return None

    def close(self) -> None:
        """Ends every worker, and waits until they are gone."""
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()
            with contextlib.suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.close()

    def _start(self) -> subprocess.Popen[str]:
        reading, writing = os.pipe()
        # With -P and the driver's own path, a `transforms.py` in the working folder cannot hide ours.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "beam_pipelines.runners.worker", str(writing), *self._flags],
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            env={**_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            text=True,
        )
        os.close(writing)
        self._processes.append(process)
        threading.Thread(target=self._listen, args=[os.fdopen(reading)], daemon=True).start()
        return process

    def _listen(self, reports: TextIO) -> None:
        with reports:
            for report in (json.loads(line) for line in reports if line.endswith("\n")):
                self._errors.append(getattr(errors, report["error"])(report["message"]))


def _death_of(pid: int, status: int) -> JobError:
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    hint = (
        ". If memory ran out, use fewer workers (--direct_num_workers)" if status == -signal.SIGKILL else ""
    )
    return JobError(f"worker {pid} {how}{hint}. The same command resumes the job")
