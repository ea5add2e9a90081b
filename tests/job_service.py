"""Beam's portable job service, running each job on two workers of the job's own external pool.

It takes its port as Flink's job server does, so it can also stand in for `java -jar ...`. It is not Flink.
"""

import json
import os
import signal
import socket
import sys

from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import FnApiRunner


class TwoWorkerJob(local_job_service.BeamJob):
    def _invoke_runner(self):
        self.set_state(local_job_service.beam_job_api_pb2.JobState.RUNNING)
        runner = FnApiRunner(provision_info=self._provision_info)
        runner._num_workers = 2
        if path := os.environ.get("JOB_SERVICE_NOTES"):
            options = {key.split(":")[2]: str(value) for key, value in self._pipeline_options.items()}
            with open(path, "w") as notes:
                json.dump({"arguments": sys.argv[1:], "pid": os.getpid(), "options": options}, notes)
        return runner.run_via_runner_api(self._pipeline_proto, self.pipeline_options())


class Service(local_job_service.LocalJobServicer):
    def DescribePipelineOptions(self, request, context=None):
        """Beam sends only the options that it knows, or that the service declares, as Flink's does these."""
        api = local_job_service.beam_job_api_pb2
        names = ("max_bundle_time_mills", "checkpointing_interval")
        return api.DescribePipelineOptionsResponse(
            options=[api.PipelineOptionDescriptor(name=n) for n in names]
        )


if __name__ == "__main__":
    socket.getfqdn = lambda *_: "localhost"
    service = Service(beam_job_type=TwoWorkerJob)
    service.start_grpc_server(int(sys.argv[sys.argv.index("--job-port") + 1]))
    signal.pause()
