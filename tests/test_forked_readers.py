"""Forked workers, such as a `DataLoader`'s, that read from a bucket."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.services import S3_KEYS

READERS = """
import json, multiprocessing, sys
from lensmill import storage

storage.use_options(json.loads(sys.argv[2]))

def read():
    assert storage.read_range(sys.argv[1], 0, 4) == b"data"

read()
for _ in range(2):
    (worker := multiprocessing.get_context("fork").Process(target=read)).start()
    worker.join()
    assert worker.exitcode == 0
read()
"""


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_each_process_has_a_connection_of_its_own(scheme, monkeypatch):
    ports = []

    class KeptAlive(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if "shard" in self.path:
                ports.append(self.client_address[1])
            self.send_response(206 if "shard" in self.path else 403)
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(b"data")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), KeptAlive) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint := f"http://127.0.0.1:{server.server_port}")
        options = json.dumps({"s3_endpoint_url": endpoint, **S3_KEYS})
        try:
            command = [sys.executable, "-c", READERS, f"{scheme}://bucket/shard", options]
            subprocess.run(command, check=True, timeout=120)
        finally:
            server.shutdown()
    parent, first, second, _ = ports
    assert len({parent, first, second}) == 3
