"""Proxies and certificates, with a mirror and proxies of our own on loopback."""

import contextlib
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest
import truststore._openssl

from tests.support.runs import linux_only
from tests.tuner.features.fetch.local_github import LocalGitHub
from tuner import InputError, JobError
from tuner.features.fetch.github import GitHub

pytestmark = linux_only
HOST = "127.0.0.2"  # a mirror here counts as another machine, so it needs https and may be reached through a proxy


class Proxy(socketserver.BaseRequestHandler):
    """Speaks SOCKS5 or HTTP's CONNECT, and leads only to the mirror."""

    def handle(self):
        client = self.request
        greeting = client.recv(4096)
        if self.server.is_broken:
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            return
        if greeting.startswith(b"CONNECT"):
            self.server.spoken.add("http")
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.server.spoken.add("socks")
            client.sendall(b"\x05\x00")
            client.sendall(b"\x05\x00" + client.recv(4096)[2:])
        with socket.create_connection(self.server.mirror) as mirror, contextlib.suppress(ConnectionError):
            while ready := select.select([client, mirror], [], [], 30)[0]:
                data = ready[0].recv(65536)
                if not data:
                    return
                (mirror if ready[0] is client else client).sendall(data)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """One file with a certificate for HOST that vouches for itself, and its key."""
    file = tmp_path_factory.mktemp("tls") / "mirror.pem"
    request = (
        f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mirror -keyout {file} -out {file}"
    )
    subprocess.run(["openssl", *request.split(), "-addext", f"subjectAltName=IP:{HOST}"], check=True)
    return str(file)


@pytest.fixture
def mirror(certificate, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = LocalGitHub(HOST, context)
    server.publish("b100", {})
    monkeypatch.setenv("GGUF_TUNER_RELEASES", server.address)
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    yield server
    server.close()


@pytest.fixture
def proxy(mirror):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as server:
        server.mirror, server.spoken, server.is_broken = mirror.server_address, set(), False
        server.address = f"127.0.0.1:{server.server_address[1]}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def tags():
    with contextlib.closing(GitHub()) as github:
        return [release.tag_name for release in github.releases()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "spoken"),
    [
        ({"HTTPS_PROXY": "http://{}"}, {"http"}),
        ({"https_proxy": '"{}" '}, {"http"}),
        ({"ALL_PROXY": "socks5://{}"}, {"socks"}),
        ({"all_proxy": "socks://{}/"}, {"socks"}),
        ({"ALL_PROXY": "socks4://{}", "HTTP_PROXY": "::", "HTTPS_PROXY": "http://{}"}, {"http"}),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": "localhost,fc00::/7,[::1],10.0.0.0/8"}, {"http"}),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": f"[::1], {HOST}"}, set()),
        ({"HTTP_PROXY": "http://{}"}, set()),
    ],
)
def test_the_usual_proxy_settings_work(proxy, monkeypatch, variables, spoken):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(proxy.address))
    assert tags() == ["b100"]
    assert proxy.spoken == spoken


@pytest.mark.parametrize(
    ("name", "value"),
    [("ALL_PROXY", "socks4://me:hunter2@{}"), ("https_proxy", "http://me:hunter2#@{}"), ("HTTPS_PROXY", "http://")],
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(proxy.address))
    with pytest.raises(InputError, match=name) as refusal:
        tags()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_fails_is_named(proxy, monkeypatch, scheme):
    proxy.is_broken = True
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy.address}")
    with pytest.raises(JobError, match="through the proxy in ALL_PROXY"):
        tags()


def test_the_system_s_certificates_count_where_openssl_does_not_find_them(mirror, certificate, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(JobError, match="CERTIFICATE_VERIFY_FAILED"):
        tags()
    # As in the installers, OpenSSL's own folder does not exist. The system's file stands in for /etc/ssl's.
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: ssl.DefaultVerifyPaths(*[None] * 6))
    monkeypatch.setattr(truststore._openssl, "_CA_FILE_CANDIDATES", [certificate])
    assert tags() == ["b100"]


def test_a_missing_file_of_certificates_is_named(mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(InputError, match="SSL_CERT_FILE"):
        tags()


def test_releases_are_listed_after_every_dated_version_of_the_api_is_retired(mirror):
    assert tags() == ["b100"]  # the local server answers 410 to a request that names one
