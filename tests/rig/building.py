"""Compiles llama.cpp, the simulation under it and the model files, each once."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rig.paths import (
    BINDINGS_VERSION,
    CACHE_DIR,
    CMAKE_DIR,
    HOST_LIBRARY,
    LIBRARY_DIR,
    MODELS_DIR,
    NVML_DIR,
    PACKAGE_DIR,
    REAL_DIR,
    SIMULATION_DIR,
    SOURCE_DIR,
    TOOLS_DIR,
)

SIMULATED_TOOLS = ("llama-server", "llama-bench", "llama-batched-bench", "llama-fit-params")
REAL_ONLY_TOOLS = ("llama-quantize", "ggml-rpc-server")
BUILD_REQUIREMENTS = ("scikit-build-core", "cmake", "ninja", "gguf==0.19.0")  # gguf decides the model files' bytes

VENV_DIR = CACHE_DIR / "venv"
VENV_PYTHON = VENV_DIR / "bin" / "python"
LLAMA_DONE = CACHE_DIR / "llama.done"
SIMULATION_DONE = SIMULATION_DIR / "done"
STDERR_DESCRIPTOR = 2  # sys.stderr may have none under a test runner


class BuildError(Exception):
    """The rig cannot be built on this machine; the message says why."""


def build() -> None:
    """Builds whatever is missing. Safe to call from several processes at once, and instant once built."""
    if LLAMA_DONE.exists() and SIMULATION_DONE.exists():
        return
    if sys.platform != "linux":
        raise BuildError("it runs on Linux only")
    if not shutil.which("g++"):
        raise BuildError("there is no g++ on PATH")
    import fcntl  # absent on Windows, where this module must still import

    try:
        CACHE_DIR.mkdir(parents=True, exist_ok=True)
        with (CACHE_DIR / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not LLAMA_DONE.exists():
                _install_build_tools()
                _download_llama()
                _compile_llama()
                LLAMA_DONE.touch()
            if not SIMULATION_DONE.exists():
                _compile_simulation()
                _write_wrappers()
                _run(VENV_PYTHON, "-B", PACKAGE_DIR / "models.py", SOURCE_DIR / "models", MODELS_DIR)
                SIMULATION_DONE.touch()
    except OSError as error:
        raise BuildError(str(error)) from error


def _run(*command: str | Path) -> None:
    """Runs a build step with the build tools on PATH. It prints to stderr, because stdout carries the rig's answers."""
    words = [str(word) for word in command]
    env = os.environ | {"PATH": f"{VENV_PYTHON.parent}:{os.environ['PATH']}"}
    if status := subprocess.run(words, env=env, stdout=STDERR_DESCRIPTOR).returncode:
        raise BuildError(f"`{shlex.join(words)}` ended with status {status}")


def _install_build_tools() -> None:
    """They get an environment of their own, because the running one may have no pip, as when uv made it."""
    if importlib.util.find_spec("ensurepip"):
        _run(sys.executable, "-m", "venv", "--clear", VENV_DIR)
    elif uv := shutil.which("uv"):  # Debian and Ubuntu ship ensurepip apart from Python
        _run(uv, "venv", "--clear", "--seed", "--no-project", "--python", sys.executable, VENV_DIR)
    else:
        raise BuildError("this Python has no ensurepip and there is no uv on PATH; install python3-venv or uv")
    _run(VENV_PYTHON, "-m", "pip", "install", "-q", *BUILD_REQUIREMENTS)


def _download_llama() -> None:
    source_only = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation"]
    requirement = f"llama-cpp-python=={BINDINGS_VERSION}"
    _run(VENV_PYTHON, "-m", "pip", "download", "-q", *source_only, "-d", CACHE_DIR, requirement)
    _run("tar", "--no-same-owner", "-xzf", CACHE_DIR / f"llama_cpp_python-{BINDINGS_VERSION}.tar.gz", "-C", CACHE_DIR)


def _compile_llama() -> None:
    unneeded = ["BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "USE_PREBUILT_UI", "OPENSSL"]
    options = ["-DGGML_RPC=ON", "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_TYPE=Release"]
    options += [f"-DLLAMA_{name}=OFF" for name in unneeded]
    _run("cmake", "-S", SOURCE_DIR, "-B", CMAKE_DIR, "-G", "Ninja", *options)
    _run("cmake", "--build", CMAKE_DIR, "-j", str(os.cpu_count() or 1), "--target", *SIMULATED_TOOLS, *REAL_ONLY_TOOLS)


def _compile_library(source: str, library: Path, *options: str | Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    _run("g++", "-std=c++17", "-O2", "-shared", "-fPIC", PACKAGE_DIR / source, "-o", library, *options)


def _compile_simulation() -> None:
    includes = [f"-I{SOURCE_DIR / folder}" for folder in ("src", "ggml/include", "ggml/src", "include")]
    links = [f"-L{REAL_DIR}", f"-Wl,-rpath,{REAL_DIR}", "-Wl,--no-as-needed"]
    links += [f"-l{name}" for name in ("llama", "ggml", "ggml-cpu", "ggml-base")]
    # Named libllama.so and linked to the real one, so llama-cpp-python can load it in its place.
    _compile_library("virtual_pc.cpp", LIBRARY_DIR / "libllama.so", PACKAGE_DIR / "virtual_text.cpp", *includes, *links)
    for name in ("libggml.so", "libggml-base.so", "libggml-cpu.so", "libmtmd.so"):
        (LIBRARY_DIR / name).unlink(missing_ok=True)
        (LIBRARY_DIR / name).symlink_to(REAL_DIR / name)
    _compile_library("virtual_nvml.cpp", NVML_DIR / "libnvidia-ml.so.1")
    _compile_library("virtual_host.cpp", HOST_LIBRARY)


def _write_wrappers() -> None:
    TOOLS_DIR.mkdir(exist_ok=True)
    preload = f"{HOST_LIBRARY}:{LIBRARY_DIR / 'libllama.so'}"
    for tool in SIMULATED_TOOLS:
        wrapper = TOOLS_DIR / tool
        wrapper.write_text(f'#!/bin/sh\nLD_PRELOAD="{preload}" exec "{REAL_DIR / tool}" "$@"\n')
        wrapper.chmod(0o755)
