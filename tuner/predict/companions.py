"""What a projector, a draft model, embeddings or reranking ask of a command: memory, and a least micro-batch."""

import functools
import re
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.knobs import CACHE_TYPES, DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.core.units import MIB, size_text
from tuner.llamacpp.fixed_flags import exported_options
from tuner.llamacpp.flags import last_values
from tuner.models.model import Model, open_model
from tuner.predict.memory.formula import Formula, Slots
from tuner.records.setup import Setup
from tuner.records.trials import HOST

_PROJECTOR_COMPUTE_MIB = 300  # a guess; the first trial's peak corrects it
_LARGEST_IMAGE_TOKENS = 2048  # a larger micro-batch was chosen for speed, not for images


def with_companions(setup: Setup) -> Setup:
    fixed, warnings = setup.fixed, []
    given = last_values(exported_options(setup))
    least, cause = _floor(setup, given)
    most = min(
        filter(
            None, (fixed.pinned.ubatch, fixed.pinned.batch, int(setup.options.ranges.get("ubatch", [0])[-1]), least)
        ),
        default=0,
    )
    if least and most < least:
        warnings.append(
            f"{cause} must fit one micro-batch, and you hold that to {most} tokens; {least} would be safer."
        )
    elif least:
        warnings.append(f"{cause} must fit one micro-batch, so none under {least} tokens is tried.")
    mib = _projector_mib(setup, given) + _draft_mib(setup, given)
    if mib:
        which = (name for flag, name in (("--mmproj", "projector"), ("--model-draft", "draft model")) if flag in given)
        warnings.append(f"About {size_text(mib)} is allowed for the {' and the '.join(which)} (calculated).")
    fixed = replace(fixed, least_ubatch=most if least else 0, companions_mib=round(mib, 1))
    return replace(setup, fixed=fixed, warnings=(*setup.warnings, *warnings))


def _floor(setup: Setup, given: dict[str, str]) -> tuple[int, str]:
    """Never under what the user has now: inputs that work today must go on working."""
    theirs = setup.yours.config if setup.yours else Config()
    now = max(DEFAULT_UBATCH, min(theirs.ubatch or 0, theirs.batch or DEFAULT_BATCH))
    if given.keys() & {"--embeddings", "--reranking"}:
        return max(now, setup.options.prompt_tokens or 0), "An input to embed or rank"
    if given.keys() & {"--mmproj", "--mmproj-url"} and "--no-mmproj" not in given:
        asked = (given.get(flag, "") for flag in ("--image-min-tokens", "--image-max-tokens"))
        tokens = [int(text) for text in asked if re.fullmatch("[0-9]{1,5}", text)]
        return max([min(now, _LARGEST_IMAGE_TOKENS), *tokens]), "With some projectors, an image"
    return 0, ""


def _projector_mib(setup: Setup, given: dict[str, str]) -> float:
    if "--mmproj" not in given or "--no-mmproj" in given or (setup.engine.devices and "--no-mmproj-offload" in given):
        return 0
    return _stamp("--mmproj", given)[0] / MIB + _PROJECTOR_COMPUTE_MIB


def _draft_mib(setup: Setup, given: dict[str, str]) -> float:
    if "--model-draft" not in given:
        return 0
    size, modified = _stamp("--model-draft", given)
    devices, layers = setup.engine.devices[:1], given.get("--gpu-layers-draft", "")
    if devices and given.get("--device-draft") == "none":
        return 0
    if not (draft := _draft(given["--model-draft"], modified)):
        return size / MIB
    key, value = (kind if (kind := given.get(f"--cache-type-{each}-draft")) in CACHE_TYPES else None for each in "kv")
    config = Config(int(layers) if re.fullmatch("[0-9]{1,5}", layers) else None, cache_type_k=key, cache_type_v=value)
    buffers = Formula(draft, devices, Slots(setup.workload.total_ctx)).buffers(config)
    return buffers[devices[0].name if devices else HOST].total_mib


def _stamp(flag: str, given: dict[str, str]) -> tuple[int, int]:
    try:
        status = Path(given[flag]).stat()
    except (OSError, ValueError):
        raise InputError(f"{flag} names {given[flag]}, which is not here. Correct it, or leave it out.") from None
    return status.st_size, status.st_mtime_ns


@functools.lru_cache(4)
def _draft(path: str, modified_ns: int) -> Model | None:
    """None for a draft that is no model of its own, such as a head that sits on the target."""
    try:
        return open_model(path)
    except InputError:
        return None
