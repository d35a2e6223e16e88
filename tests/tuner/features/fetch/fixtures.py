"""For the tests that fetch or look for llama-server."""

import random
import sys

import pytest

from tests.tuner.features.fetch.local_github import LocalGitHub, tar_of
from tuner.engines import devices_in_use, places
from tuner.features.fetch import downloading

CPU, VULKAN, CUDA = (f"llama-b100-bin-ubuntu-{kind}x64.tar.gz" for kind in ("", "vulkan-", "cuda-12.8-"))


@pytest.fixture
def bare_pc(tmp_path, monkeypatch, sample):
    """With an empty home folder, which it returns, and no llama-server in the system's folders."""
    if sys.platform == "win32":
        pytest.skip("its programs are shell scripts, and its folders are those of Linux")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(places, "SYSTEM_FOLDERS", ())
    monkeypatch.setattr(devices_in_use, "sample_model", lambda: sample)  # saves writing it for each test
    return tmp_path / "user"


@pytest.fixture
def github(bare_pc, monkeypatch):
    server = LocalGitHub()
    monkeypatch.setenv("GGUF_TUNER_RELEASES", server.address)
    monkeypatch.setattr(downloading, "PAUSES", (0, 0))
    yield server
    server.close()


def script(*lines):
    return "\n".join(["#!/bin/sh", *lines, ""]).encode()


def small_build(server, *first):
    """Quick to make: a script that runs some lines, and then a real llama-server."""
    return tar_of(
        {"llama-server": script(*first, f'exec "{server}" "$@"'), "data": random.Random(1).randbytes(200_000)}
    )


def install(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(script(*lines))
    path.chmod(0o755)
    return str(path)
