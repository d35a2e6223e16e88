"""The environment variables of a pasted command, or of the user's shell, that may reach a trial and the export."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

# Settings of back ends and drivers. None loads a library, writes a file or holds a secret.
_NAME = re.compile(
    r"(GGML|CUDA|HIP|ROCR|ROCBLAS|HSA|GPU|OMP|GOMP|ONEAPI|SYCL|ZES?|RADV|MESA|AMD|LLAMA)_[A-Z0-9_]{1,60}"
)
_UNSAFE_NAME = re.compile(r"_ARG_|PATH|DIR|FILE|LIB|DUMP|LOG|DEBUG|TRACE|CACHE|INJECT|TOOL|HOME|KEY|TOKEN|SECRET|PASS")
# Installers and container images set these to describe a toolkit or a build. llama.cpp does not read them.
_OF_A_BUILD = re.compile(
    r"(?<!GFX_)VERSION|ARCH|BUILD|COMPIL|CMAKE|TARGETS|^LLAMA_(CPP|SERVER|APP|CLOUD)_|^MESA_GL"
    r"|^(GGML|LLAMA)_(CUDA|CUBLAS|HIP|HIPBLAS|METAL|VULKAN|SYCL|BLAS|NATIVE|CURL|HOST|PORT|MODEL)$"
)
_VALUE = re.compile(r"[A-Za-z0-9_.,:+-]{1,200}")  # so it needs no quoting in any shell


def is_harmless(name: str, value: str) -> bool:
    return bool(_NAME.fullmatch(name) and not _UNSAFE_NAME.search(name) and _VALUE.fullmatch(value))


def shell_variables() -> dict[str, str]:
    """Those of this process that shape every trial, so that the export must set them too."""
    found = {}
    for name, value in sorted(os.environ.items()):
        if name.endswith("_VISIBLE_DEVICES"):
            value = value.replace(" ", "") or "-1"  # both hide every device; in an export, an empty value unsets
        if is_harmless(name, value) and not _OF_A_BUILD.search(name):
            found[name] = value
    return found


def selects_devices(environment: Mapping[str, str]) -> bool:
    """The likes of CUDA_VISIBLE_DEVICES hide and renumber GPUs."""
    return any(value and "DEVICE" in name for name, value in environment.items())


@contextlib.contextmanager
def inherited(environment: Mapping[str, str]) -> Iterator[None]:
    """Every child started meanwhile gets these: the listing of devices, dry runs and trials, on either engine."""
    before = {name: os.environ.get(name) for name, value in environment.items() if is_harmless(name, value)}
    os.environ.update({name: environment[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
