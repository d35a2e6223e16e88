"""A server on loopback that follows GitHub's documented API for releases, and archives to put on it."""

import hashlib
import io
import json
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

REPOSITORY = "/repos/ggml-org/llama.cpp"


def tar_of(files, top="llama-b100"):
    """A value is a file's bytes, or the text of a link's target, or a ready member."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            member.name, member.mode = f"{top}/{name}" if top else name, 0o755
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            member.size = len(content) if isinstance(content, bytes) else 0
            tar.addfile(member, io.BytesIO(content) if member.size else None)
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return buffer.getvalue()


def real_build(folder):
    """The real llama-server with its libraries and their links, looking for them beside itself as a release does."""
    here = bytes(folder)
    return {
        path.name: str(path.readlink())
        if path.is_symlink()
        else path.read_bytes().replace(here, b"$ORIGIN".ljust(len(here), b"\0"))
        for path in [folder / "llama-server", *folder.glob("*.so*")]
    }


class LocalGitHub(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.address = self.root + REPOSITORY
        self.releases, self.files = [], {}  # the newest first
        self.downloads = []  # the name and Range of each request for a file
        self.answer = None  # a status, headers and a body, in place of the API's own
        self.cuts = []  # for the next downloads, the bytes after which each breaks off
        self.honours_range = True
        self.flowing = threading.Event()  # while it is clear, an archive trickles after its first half
        self.flowing.set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()
        self._thread.join()

    def publish(self, tag, files, stable=False, uploading=()):
        assets = []
        for name, content in files.items():
            self.files[f"{tag}/{name}"] = content
            assets.append(
                {
                    "id": len(self.files),
                    "name": name,
                    "size": len(content),
                    "state": "starter" if name in uploading else "uploaded",
                    "digest": None if name in uploading else f"sha256:{hashlib.sha256(content).hexdigest()}",
                    "browser_download_url": f"{self.root}/ggml-org/llama.cpp/releases/download/{tag}/{name}",
                }
            )
        self.releases.insert(0, {"tag_name": tag, "draft": False, "prerelease": not stable, "assets": assets})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path.startswith(REPOSITORY):
            self._api(url.path.removeprefix(REPOSITORY), parse_qs(url.query))
        elif "/releases/download/" in url.path:
            self._send(302, {"Location": f"/storage/{url.path.split('/releases/download/')[1]}?signature=1"})
        else:
            self._file(url.path.removeprefix("/storage/"))

    def _api(self, path, query):
        releases = self.server.releases
        if self.server.answer or not self.headers["User-Agent"]:
            return self._send(*self.server.answer or (403,))
        if self.headers["X-GitHub-Api-Version"]:  # as GitHub will answer once that version is retired
            return self._send(410)
        known = {f"/releases/tags/{release['tag_name']}": release for release in releases}
        known["/releases"] = releases[: int(query.get("per_page", [30])[0])]
        known["/releases/latest"] = next((release for release in releases if not release["prerelease"]), None)
        found = known.get(path)
        status, body = (404, {"message": "Not Found"}) if found is None else (200, found)
        return self._send(status, {"Content-Type": "application/json"}, json.dumps(body).encode())

    def _file(self, key):
        server, wanted, content = self.server, self.headers["Range"], self.server.files[key]
        server.downloads.append((key.split("/")[1], wanted))
        status, headers = 200, {}
        if wanted and server.honours_range:
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            if start >= len(content):
                return self._send(416)
            status, headers = 206, {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
            content = content[start:]
        body = content[: server.cuts.pop(0)] if server.cuts else content
        sent, deadline = len(body) // 2, time.monotonic() + 60
        try:
            self._send(status, headers | {"Content-Length": len(content)}, body[:sent])
            while not server.flowing.wait(0.05) and time.monotonic() < deadline:
                sent += self.wfile.write(body[sent : sent + 1])
            self.wfile.write(body[sent:])
        except ConnectionError:
            pass
        return None

    def _send(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
