"""Whether a model that was found fits this PC, in a few words. It is calculated from the header."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.core.units import MIB
from tuner.models.model import Model, open_model
from tuner.records.setup import Survey

Verdict = Literal["gpu", "split", "ram", "too_large", "unusable"]
_WORDS: dict[Verdict, str] = {
    "gpu": "fits the GPU",
    "split": "fits GPU and RAM",
    "ram": "fits in RAM",
    "too_large": "does not fit",
    "unusable": "cannot be tuned",
}


@dataclass(frozen=True)
class Fit:
    verdict: Verdict
    reason: str

    @property
    def words(self) -> str:
        return _WORDS[self.verdict]


def fit_of(path: str, survey: Survey, asked: Options) -> Fit:
    """For the use, users, reserve and context that are asked, or the longest context that the model has."""
    from tuner.search.preparation import assemble
    from tuner.tuning.preview import preview  # these two bring scipy, and views import this module

    try:
        model = _opened(path, Path(path).stat().st_mtime_ns)
    except (InputError, OSError) as error:
        return Fit("unusable", str(error))
    ctx = asked.context(model.trained_context)
    ctx = ctx and min(ctx, model.trained_context or ctx)
    options = Options(
        model=model.path, preset=asked.preset, ctx=ctx, users=asked.users, vram_reserve=asked.vram_reserve
    )
    setup = assemble(options, model, survey)
    context = f"Calculated for {setup.workload.ctx:,} tokens of context."
    try:
        planned = preview(setup)
    except InputError as error:
        return Fit("too_large", f"{error} {context}")
    *gpus, ram = planned.devices
    on_gpus, in_ram = sum(gpu.buffers.weights_mib for gpu in gpus), ram.buffers.weights_mib - model.input_bytes / MIB
    return Fit("ram" if not on_gpus else "gpu" if in_ram < 1 else "split", f"{planned.verdict} {context}")


@functools.lru_cache(maxsize=512)
def _opened(path: str, _modified_ns: int) -> Model:
    return open_model(path)
