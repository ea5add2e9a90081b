"""Servers on loopback for the tests: two object stores, Beam's job service, and a fake of Dataflow's API."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import ROOT, wait_for

S3_KEYS = {"s3_access_key_id": "tests", "s3_secret_access_key": "tests-secret", "s3_region_name": "us-east-1"}


def free_ports(count):
    with contextlib.ExitStack() as sockets:
        return [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command, port, **options):
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        wait_for(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def gcs_emulator(folder):
    """Yields the root of an empty bucket, with STORAGE_EMULATOR_HOST set."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    with (
        server([*command, "--default-bucket=bucket", "--in-memory"], port, cwd=folder),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        yield "gs://bucket"


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields Beam's options for a real S3 server that has an empty bucket, `bucket`."""
    import boto3

    weed = shutil.which(
        "weed", path=os.pathsep.join((str(ROOT / ".tools/seaweedfs/bin"), os.environ["PATH"]))
    )
    if not weed:
        pytest.skip("SeaweedFS is absent: micromamba create -p .tools/seaweedfs -c conda-forge seaweedfs")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-dir={folder}", "-volume.max=0", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    keys = {
        "AWS_ACCESS_KEY_ID": S3_KEYS["s3_access_key_id"],
        "AWS_SECRET_ACCESS_KEY": S3_KEYS["s3_secret_access_key"],
    }
    with server(command, ports["s3.port"], cwd=folder, env=os.environ | keys):
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        credentials = {name.lower(): value for name, value in keys.items()}
        boto3.client("s3", "us-east-1", endpoint_url=endpoint, **credentials).create_bucket(Bucket="bucket")
        yield {"s3_endpoint_url": endpoint, **S3_KEYS}


@contextlib.contextmanager
def http_server(handle):
    """Yields the port of a server on which `handle(request, body)` gives the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # An S3 client waits for "100 Continue".

        def respond(self):
            status, headers, body = handle(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            for name, value in ({"Content-Length": len(body), "Connection": "close"} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()


@contextlib.contextmanager
def fake_dataflow():
    """A fake of the Dataflow API that accepts jobs and runs none. Yields its endpoint, and the jobs."""
    jobs = []

    def handle(request, body):
        if request.command == "POST":
            jobs.append(json.loads(body) | {"id": f"job-{len(jobs)}", "url": request.path})
        listed = [{key: job[key] for key in ("id", "name", "clientRequestId")} for job in jobs]
        is_list = request.command == "GET" and request.path.partition("?")[0].endswith("/jobs")
        answer = {"jobs": listed} if is_list else listed[-1]
        return 200, {"Content-Type": "application/json"}, json.dumps(answer).encode()

    with http_server(handle) as port:
        yield f"http://localhost:{port}", jobs
