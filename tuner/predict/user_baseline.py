"""The user's own command in the search's terms. It may leave any knob to llama.cpp, which candidates never do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.predict.physics import Physics, Segment
from tuner.predict.speed_model import Forecast, SpeedModel
from tuner.records.setup import Setup

_PLACING = ("ngl", "ncmoe", "ncffn", "split")


class ModelWithYours(SpeedModel):
    def __init__(self, physics: Physics) -> None:
        super().__init__(physics)
        self.yours: dict[Config, Config] = {}  # the explicit setting that stands for the user's command

    def forecast(self, segments: Sequence[Segment]) -> Forecast:
        if yours := self.yours:
            segments = [replace(s, config=yours[s.config]) if s.config in yours else s for s in segments]
        return super().forecast(segments)


def places_itself(setup: Setup) -> bool:
    """Whether the user's command leaves it to llama.cpp where the weights go."""
    assert setup.yours
    return not setup.fixed.overrides and not setup.yours.config.settings().keys() & set(_PLACING)


def spelt_out(setup: Setup, placed: Config) -> Config:
    """`placed` is where llama.cpp put the weights, or would put them if it were left to choose."""
    assert setup.yours
    given: dict[str, Any] = setup.yours.config.settings()
    threads = given.get("threads", setup.machine.cpu.fast_cores)
    usual: dict[str, Any] = {"ubatch": DEFAULT_UBATCH, "batch": DEFAULT_BATCH, "threads": threads}
    if places_itself(setup):
        usual |= {knob: getattr(placed, knob) for knob in _PLACING}
    else:  # --fit gives up, and every layer goes to the GPUs
        usual["ngl"] = len(setup.model.layers) + 1
    settings = usual | {"batch_threads": threads} | given
    settings["ubatch"] = min(settings["ubatch"], settings["batch"])
    if settings.get("flash_attn") != "off":
        settings["flash_attn"] = None
    unused = () if setup.model.is_moe else ("ncmoe",)
    return Config(**settings | dict.fromkeys(unused if setup.engine.devices else _PLACING))
