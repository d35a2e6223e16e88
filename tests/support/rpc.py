"""Real RPC servers on loopback."""

import socket
import subprocess

import pytest

from tests.support import wait_for


def free_address():
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        return finder.getsockname()


def listens(address):
    with socket.socket() as caller:
        return caller.connect_ex(address) == 0


@pytest.fixture
def rpc_servers(rig):
    servers = {}
    for host, port in (free_address(), free_address()):
        command = [rig.REAL_DIR / "ggml-rpc-server", "-H", host, "-p", str(port), "-t", "1"]
        servers[f"{host}:{port}"] = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda address=(host, port): listens(address))
    yield servers
    for server in servers.values():
        server.kill()
        server.wait()
