"""Network namespaces of a test's own, from which nothing else can be reached."""

import contextlib
import shutil
import subprocess
import uuid
from typing import NamedTuple

import pytest


class Host(NamedTuple):
    name: str
    address: str

    @property
    def prefix(self):
        """Goes before a command that is to run here."""
        return ["nsenter", f"--net=/run/netns/{self.name}"]

    def ip(self, words):
        subprocess.run(["ip", "-n", self.name, *words.split()], check=True)

    @contextlib.contextmanager
    def running(self, *command, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        process = subprocess.Popen([*self.prefix, *map(str, command)], **options)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def start(self, *command, **options):
        words = [*self.prefix, *map(str, command)]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


@contextlib.contextmanager
def host(address="127.0.0.1"):
    """A namespace that has only loopback."""
    made = Host(f"lensmill-{uuid.uuid4().hex[:8]}", address)
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", made.name], capture_output=True).returncode
    ):
        pytest.skip("no network namespace can be made; that takes root and iproute2")
    try:
        made.ip("link set lo up")
        yield made
    finally:
        subprocess.run(["ip", "netns", "delete", made.name], check=True)


@contextlib.contextmanager
def network(nodes):
    """A head, and nodes that each reach it and each other through their link `eth0`."""
    with contextlib.ExitStack() as hosts:
        head, *others = (hosts.enter_context(host(f"10.9.0.{n + 1}")) for n in range(nodes + 1))
        head.ip("link add switch type bridge")
        for number, node in enumerate(others):
            head.ip(f"link add port{number} type veth peer name eth0 netns {node.name}")
            head.ip(f"link set port{number} master switch up")
        for each in (head, *others):
            link = "switch" if each is head else "eth0"
            each.ip(f"address add {each.address}/24 dev {link}")
            each.ip(f"link set {link} up")
        yield head, others
