"""What it takes to reach a server is settled first, and stays out of the timings."""

import socket
import ssl
import subprocess
import time

import pytest
import truststore._openssl

from tests.support.runs import linux_only
from tests.tuner.features.probe.servers import Faulty
from tuner import JobError, ProbeOptions, probe
from tuner.features.probe import sweep

BRIEF = {"users": 2, "prompt_tokens": 64, "gen_tokens": 8, "max_requests": 8}


def test_a_name_is_looked_up_once_and_stays_in_the_host_header(monkeypatch):
    looked_up = []
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *asked: looked_up.append(asked[0]) or look_up(*asked))
    with Faulty() as server:
        name = f"localhost:{server.server_port}"
        report = probe(ProbeOptions(url=name, **BRIEF))
    assert report.verdict and looked_up == [b"localhost"]
    assert {request.headers["Host"] for request in server.seen} == {name}


@pytest.fixture
def secure_server(tmp_path, monkeypatch):
    """A server whose certificate is for localhost, and is only in the system's store, where OpenSSL does not look."""
    file = str(tmp_path / "server.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    words = ["-addext", "subjectAltName=DNS:localhost", "-keyout", file, "-out", file]
    subprocess.run(["openssl", *request.split(), *words], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: ssl.DefaultVerifyPaths(*[None] * 6))
    monkeypatch.setattr(truststore._openssl, "_CA_FILE_CANDIDATES", [file])
    with Faulty() as server:
        accept = server.get_request
        server.handshakes_began = []

        def accept_securely():
            connection, caller = accept()
            server.handshakes_began.append(time.perf_counter())
            return context.wrap_socket(connection, server_side=True), caller

        server.get_request = accept_securely
        yield server


@pytest.mark.slow
@linux_only
def test_the_system_s_certificates_are_trusted_for_their_own_name_only(secure_server, monkeypatch):
    port = secure_server.server_port
    assert probe(ProbeOptions(url=f"https://localhost:{port}", **BRIEF)).verdict
    with pytest.raises(JobError, match=r"No secure connection.*mismatch"):
        probe(ProbeOptions(url=f"https://127.0.0.1:{port}", **BRIEF))
    monkeypatch.setattr(truststore._openssl, "_CA_FILE_CANDIDATES", [])
    with pytest.raises(JobError, match="CERTIFICATE_VERIFY_FAILED"):
        probe(ProbeOptions(url=f"https://localhost:{port}", **BRIEF))


@pytest.mark.slow
@linux_only
def test_a_round_is_timed_from_when_all_of_it_is_connected(secure_server, monkeypatch):
    rounds = []
    make_report = sweep.make_report
    monkeypatch.setattr(sweep, "make_report", lambda *given: rounds.extend(given[1]) or make_report(*given))
    monkeypatch.setattr("tuner.features.probe.client._START_LINE_SECONDS", 60)
    probe(ProbeOptions(url=f"https://localhost:{secure_server.server_port}", **BRIEF))
    _, together = next((step, replies) for step, replies in rounds if step.users == 2)
    # The list of models, two warm-ups and a lone request come before the pair.
    assert min(reply.sent for reply in together) > secure_server.handshakes_began[5]
