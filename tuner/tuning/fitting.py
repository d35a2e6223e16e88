"""Whether a model that was found fits this PC, in a few words. It is calculated from the header."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tuner.core.errors import InputError
from tuner.core.options import Options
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
    """Return how the model fits with the preset, users, reserve and context that are asked for.

    A context that is longer than the model's own is cut to that.
    """
    # These two are slow to import, and the window imports this module at its start.
    from tuner.search.preparation import assemble
    from tuner.tuning.preview import preview

    try:
        model = _open_cached(path, Path(path).stat().st_mtime_ns)
    except (InputError, OSError) as error:
        return Fit("unusable", str(error))
    ctx = asked.context(model.trained_context)
    if ctx and model.trained_context:
        ctx = min(ctx, model.trained_context)
    options = Options(
        model=model.path, preset=asked.preset, ctx=ctx, users=asked.users, vram_reserve=asked.vram_reserve
    )
    setup = assemble(options, model, survey)
    context = f"Calculated for {setup.workload.ctx:,} tokens of context."
    try:
        planned = preview(setup)
    except InputError as error:
        return Fit("too_large", f"{error} {context}")
    return Fit(planned.location, f"{planned.verdict} {context}")


@functools.lru_cache(maxsize=512)
def _open_cached(path: str, _modified_ns: int) -> Model:
    """The time is only part of the cache's key, so that a file that has changed is read again."""
    return open_model(path)
