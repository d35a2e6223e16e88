"""Against a local server, with archives of a real llama-server."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from tests.tuner.features.fetch.fixtures import CPU, CUDA, VULKAN, install, small_build
from tests.tuner.features.fetch.local_github import real_build, tar_of
from tuner import Control, InputError, JobError, survey
from tuner.engines.binary import inspect_server
from tuner.engines.devices_in_use import loading_the_sample
from tuner.engines.places import builds_dir, find_servers
from tuner.engines.surveying import needs_fetching
from tuner.features.fetch import fetching
from tuner.features.fetch.checking import supply_runtime
from tuner.features.fetch.choosing import Target
from tuner.features.fetch.progress import Fetching

NO_GPU, GEFORCE = Target("ubuntu", "x64", False), Target("ubuntu", "x64", True, (13, 0), ((8, 6),))
FETCH_WITH_NEW_GLIBC = """
import platform, app.main
platform.libc_ver = lambda: ("glibc", "2.39")
app.main.main(["fetch", "--json"])
"""
CUDART = {f"cudart-{CUDA}": tar_of({"libcudart.so.12": b"runtime"}, "cudart-llama-b100")}


def fetch(backend=None, control=None, target=NO_GPU):
    with mock.patch.object(fetching, "this_pc", return_value=target):
        yield from fetching.fetch(backend, control)


def fetched(target=NO_GPU, backend=None):
    return list(fetch(backend, target=target))[-1]


def download(control=None):
    """Goes no further than that."""
    steps = []
    for step in fetch(control=control, target=NO_GPU):
        if step.text.startswith("Unpacking"):
            return steps
        steps.append(step)
    raise AssertionError("it never came to unpacking")


def test_the_build_that_the_stable_release_names_runs_from_its_own_folder_and_is_found(github, real_server):
    github.publish("b100", {CPU: tar_of(real_build(real_server.parent))})
    for number in range(101, 112):  # more than are listed
        github.publish(f"b{number}", {CPU.replace("b100", f"b{number}"): b"newer"})
    github.publish("v1.0.0", {"nightly-tag.txt": b"b100\n"}, stable=True)
    *steps, done = fetch(target=NO_GPU)
    folder = builds_dir() / "b100-cpu"
    assert (done.engine.dialect.program, done.passed_over) == (str(folder / "llama-server"), ())
    assert max(step.done_bytes for step in steps) == len(github.files[f"b100/{CPU}"])
    assert not list(builds_dir().rglob("*.download"))
    found = survey()
    assert (found.engine.dialect.program, needs_fetching(found)) == (done.engine.dialect.program, False)
    with loading_the_sample(found.engine) as child:
        while not child.log:
            assert child.wait(0.01) is None
        libraries = {Path(each.path) for each in psutil.Process(child.pid).memory_maps() if "libggml" in each.path}
    assert {library.parent for library in libraries} == {folder}


def test_the_command_gets_cuda_and_its_runtime_for_a_gpu_that_the_server_on_path_cannot_use(github, rig, real_server):
    with_runtime = f'[ -e "${{0%/*}}/libcudart.so.12" ] && exec "{rig.TOOLS_DIR}/llama-server" "$@"'
    github.publish("b100", {CPU: b"unused", CUDA: small_build(real_server, with_runtime), **CUDART})
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        env["PATH"] = f"{real_server.parent}:/usr/bin:/bin"
        report = json.loads(subprocess.check_output([sys.executable, "-c", FETCH_WITH_NEW_GLIBC], env=env))
    assert (report["backend"], report["tag"], report["devices"][0]["name"]) == ("cuda", "b100", "CUDA0")
    assert report["program"] == find_servers()[0].program


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ('echo "libc.so.6: version GLIBC_2.38 not found"; exit 1', "GLIBC_2.38 not found"),
        (
            'case "$*" in *--list-devices) echo "  CUDA0: A card (8000 MiB, 7000 MiB free)"; exit;;\n'
            '*--port*) echo "CUDA error: no kernel image is available"; exit 134;; esac',
            "no kernel image",
        ),
    ],
    ids=["does not start", "lists a GPU that it cannot use"],
)
def test_it_falls_back_to_vulkan_and_then_the_cpu_and_says_why(github, real_server, fault, cause):
    plain = small_build(real_server)
    github.publish("b100", {CPU: plain, VULKAN: plain, CUDA: small_build(real_server, fault), **CUDART})
    done = fetched(GEFORCE)
    cuda, vulkan = done.passed_over
    assert (done.backend, cause in cuda, "Vulkan build does not work here: it finds no GPU" in vulkan) == ("cpu", 1, 1)
    assert [path.name for path in builds_dir().glob("b100*")] == ["b100-cpu"]


def test_a_named_back_end_has_no_fallback(github):
    github.publish("b100", {CPU: b"unused", CUDA: b"unused", **CUDART})
    with pytest.raises(JobError, match=r"driver is for CUDA 11\.4, and the compute capability is 3\.5"):
        fetched(Target("ubuntu", "x64", True, (11, 4), ((3, 5),)), "cuda")
    assert github.downloads == []


def test_a_build_that_is_there_is_not_downloaded_again_unless_it_is_broken(github, real_server):
    github.publish("b100", {CPU: small_build(real_server)})
    program = Path(fetched().engine.dialect.program)
    fetched()
    assert len(github.downloads) == 1
    program.unlink()
    assert inspect_server(fetched().engine.dialect.program).kind == "server"
    assert len(github.downloads) == 2


def test_a_release_that_is_still_uploading_is_passed_over(github):
    newest = CPU.replace("b100", "b101")
    github.publish("b100", {CPU: b"whole"})
    github.publish("b101", {newest: b"part"}, uploading=[newest])
    github.publish("b102", {})
    download()
    assert github.downloads == [(CPU, None)]


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_connection_that_breaks_is_taken_up_again(github, honours_range):
    github.publish("b100", {CPU: bytes(range(256)) * 400})
    github.cuts, github.honours_range = [1000, 0, 2000], honours_range
    assert download()[-1] == Fetching("Downloading the CPU build of llama.cpp b100…", 102400, 102400)
    last = "bytes=3000-" if honours_range else "bytes=2000-"
    ranges = [wanted for _, wanted in github.downloads]
    assert (*ranges[:2], ranges[-1]) == (None, "bytes=1000-", last)


@pytest.mark.slow
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_stopped_download_goes_on_later_and_blocks_a_second_meanwhile(github, is_damaged):
    github.publish("b100", {CPU: bytes(range(256)) * 400})
    github.flowing.clear()
    control = Control()
    with pytest.raises(JobError, match=r"Stopped\. Fetching again goes on"):
        for step in fetch(control=control, target=NO_GPU):
            if step.done_bytes and not control.stopped:
                with pytest.raises(JobError, match="Another GGUF Tuner is fetching"):
                    download()
                control.stop()
    (part,) = builds_dir().rglob("*.download")
    held = part.stat().st_size
    if is_damaged:
        part.write_bytes(bytes(held))
    github.flowing.set()
    download()
    assert [wanted for _, wanted in github.downloads] == [None, f"bytes={held}-", *[None] * is_damaged]
    assert find_servers() == []


@pytest.mark.parametrize("served", [b"b" * 100, b"a" * 5000])
def test_a_file_with_another_digest_is_deleted_and_never_unpacked(github, served):
    github.publish("b100", {CPU: b"a" * 100})
    github.files[f"b100/{CPU}"] = served
    with pytest.raises(JobError, match="does not match the digest"):
        download()
    assert not list(builds_dir().rglob("*.download"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3000}), r"again in \d\d min"),
        ((429, {"retry-after": 120}), "again in 2 min"),
        ((403,), "answered HTTP 403"),
        ((503,), r"cannot be reached \(HTTP 503\)"),
        ((200, {}, b"<html>Log in</html>"), "login page"),
        ((200, {}, b'{"tag_name": 5}'), "no list of releases"),
        ((302, {"Location": "ftp://127.0.0.1/releases"}), "is not followed"),
        (None, "no whole build for this PC"),
    ],
)
def test_what_github_refuses_gets_its_cause(github, answer, words):
    github.answer = answer
    with pytest.raises(JobError, match=words):
        download()


def test_no_connection_and_a_bad_address(github, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GGUF_TUNER_RELEASES", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(JobError, match="Check the connection"):
            download()
    monkeypatch.setenv("GGUF_TUNER_RELEASES", "releases")
    with pytest.raises(InputError, match="no https address"):
        download()


def test_a_full_disk_is_refused_before_the_download(github, monkeypatch):
    github.publish("b100", {CPU: bytes(3 << 20)})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 << 20))
    with pytest.raises(JobError, match=r"needs about 12 MiB .* and 5 MiB is free"):
        download()
    assert github.downloads == []


def test_the_cpp_runtime_beside_python_fills_only_what_a_build_lacks(tmp_path, monkeypatch):
    for name in ("python.exe", "msvcp140.dll", "vcruntime140.dll"):
        install(tmp_path / "python" / name, "ours")
    install(tmp_path / "build" / "vcruntime140.dll", "theirs")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python" / "python.exe"))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "python"))
    assert supply_runtime(tmp_path / "build") == ["msvcp140.dll"]
    assert "theirs" in (tmp_path / "build" / "vcruntime140.dll").read_text()
