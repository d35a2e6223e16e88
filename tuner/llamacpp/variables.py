"""The environment variables of a pasted command, or of the user's shell, that may reach a trial and the export."""

import os
import re
from collections.abc import Mapping

from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.records.setup import Setup

# These prefixes belong to the settings of back ends and drivers.
_NAME = re.compile(
    r"(GGML|CUDA|HIP|ROCR|ROCBLAS|HSA|GPU|OMP|GOMP|ONEAPI|SYCL|ZES?|RADV|MESA|AMD|LLAMA)_[A-Z0-9_]{1,60}"
)
# A variable with one of these words in its name may load a library, write a file or hold a secret.
_UNSAFE_NAME = re.compile(r"_ARG_|PATH|DIR|FILE|LIB|DUMP|LOG|DEBUG|TRACE|CACHE|INJECT|TOOL|HOME|KEY|TOKEN|SECRET|PASS")
# Installers and container images set these to describe a toolkit or a build. llama.cpp does not read them.
_BUILD_SETTING_NAME = re.compile(
    r"(?<!GFX_)VERSION|ARCH|BUILD|COMPIL|CMAKE|TARGETS|^LLAMA_(CPP|SERVER|APP|CLOUD)_|^MESA_GL"
    r"|^(GGML|LLAMA)_(CUDA|CUBLAS|HIP|HIPBLAS|METAL|VULKAN|SYCL|BLAS|NATIVE|CURL|HOST|PORT|MODEL)$"
)
# A value of these characters needs no quoting in any shell.
_VALUE = re.compile(r"[A-Za-z0-9_.,:+-]{1,200}")


def is_harmless(name: str, value: str) -> bool:
    """Return whether the variable only adjusts a back end or a driver, so that a trial may be given it."""
    return bool(_NAME.fullmatch(name) and not _UNSAFE_NAME.search(name) and _VALUE.fullmatch(value))


def harmless_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a child may be given. A pasted command or an imported session may hold others."""
    return {name: value for name, value in environment.items() if is_harmless(name, value)}


def command_variables(options: Options) -> dict[str, str]:
    """Return the variables that the user's own command sets, for the children that run before there is a Setup."""
    if not options.command:
        return {}
    return harmless_variables(options.command.environment)


def trial_variables(setup: Setup, config: Config) -> dict[str, str]:
    """Return the variables of the child that runs `config`, on either engine, in a trial or in a dry run."""
    return harmless_variables(setup.fixed.environment) | config.environment()


def shell_variables() -> dict[str, str]:
    """Return the variables of this process that shape every trial, and that the export must therefore set too."""
    found = {}
    for name, value in sorted(os.environ.items()):
        if name.endswith("_VISIBLE_DEVICES"):
            # An empty list and -1 both hide every device, but in an export an empty value unsets the variable.
            value = value.replace(" ", "") or "-1"
        if is_harmless(name, value) and not _BUILD_SETTING_NAME.search(name):
            found[name] = value
    return found


def selects_devices(environment: Mapping[str, str]) -> bool:
    """Return whether one of the variables hides or renumbers GPUs, as CUDA_VISIBLE_DEVICES does."""
    return any(value and "DEVICE" in name for name, value in environment.items())
