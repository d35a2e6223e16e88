"""Which commands read and write, and whether switching between them pays."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config
from tuner.features.ubatch.analysis import at_each_ubatch
from tuner.features.ubatch.handoff.records import Handoff, Round, Single
from tuner.measure.statistics import interval
from tuner.predict.speed_model import PHASES
from tuner.records.trials import Phase
from tuner.search.state import SearchState

_SLOT_FORMAT = ("flash_attn", "cache_type_k", "cache_type_v")  # a slot restores only where these are the same
_AS_FAST = 0.995
_LEAST_NOISE = 0.015  # the machine may be busier now than it was in the session
_FIRST_STEP_BACK_MIB = 128


class Candidates:
    """Commands that are predicted to fit, and whose slots suit each other."""

    def __init__(self, state: SearchState, centre: Config) -> None:
        self._state, self._centre = state, centre
        found = [centre, *at_each_ubatch(state, centre), *state.space.edges(centre)]
        # Copying the weights costs start-up time, so only a session that chose it does so, and then only to read.
        modes = dict.fromkeys([state.setup.fixed.pinned.load_mode, centre.load_mode])
        alike = [c for c in found if all(getattr(c, knob) == getattr(centre, knob) for knob in _SLOT_FORMAT)]
        # The handoff's script sets one environment for both commands.
        alike = [config for config in alike if config.environment() == centre.environment()]
        configs = dict.fromkeys(replace(config, load_mode=mode) for mode in modes for config in alike)
        self._configs = [
            c for c in configs if replace(c, load_mode=centre.load_mode) == centre or state.space.allows(c)
        ]
        values = state.objective.predict(self._configs).values
        self._speeds = {phase: dict(zip(self._configs, values(phase).tolist(), strict=True)) for phase in PHASES}
        self._step_back_mib = _FIRST_STEP_BACK_MIB

    def best(self, phase: Phase) -> Config:
        """Among equals, the better at the other phase. The session's own reads, unless another clearly beats it."""
        own, other = self._speeds[phase], self._speeds["tg" if phase == "pp" else "pp"]
        quick_to_start = [c for c in self._configs if c.load_mode == self._state.setup.fixed.pinned.load_mode]
        configs = (quick_to_start if phase == "tg" else []) or self._configs
        fastest = max(configs, key=own.__getitem__)
        if phase == "pp" and self._centre in configs:
            ratios = self._state.objective.ratios(fastest, self._centre)
            if not (ratios["pp"].is_a_change and ratios["pp"].value > 1):
                return self._centre
        return max((c for c in configs if own[c] >= _AS_FAST * own[fastest]), key=other.__getitem__)

    def seconds(self, config: Config, phase: Phase, tokens: int) -> float:
        return tokens / float(self._speeds[phase][config])

    def rule_out(self, config: Config) -> bool:
        """With all that leave hardly more VRAM free. Says whether any command is left."""

        def free(each: Config) -> float:
            return min(self._state.memory.free_mib(each).values(), default=0.0)

        self._configs = [each for each in self._configs if free(each) >= free(config) + self._step_back_mib]
        self._step_back_mib *= 2
        return bool(self._configs)

    def judge(self, found: Handoff, rounds: Sequence[Round]) -> Handoff:
        reader_tg = statistics.geometric_mean(each.reader_tg for each in rounds)
        writer_tg = statistics.geometric_mean(each.writer_tg for each in rounds)
        logs = [math.log(each.writer_tg / each.reader_tg) for each in rounds]
        noise = math.sqrt(2) * max(_LEAST_NOISE, self._state.model.noise("tg"))
        gain = Estimate(*astuple(interval(statistics.fmean(logs), logs, noise)))
        switches = [each.switch_seconds for each in rounds]
        switch = statistics.median(switches)
        figures: dict[str, Any] = {"reader_tg": reader_tg, "writer_tg": writer_tg, "switch_seconds": switch}
        found = replace(found, rounds=tuple(rounds), tg_gain=gain, **figures)
        if found.reader.config.placement() == found.writer.config.placement():
            return replace(found, verdict="no_trade")
        if gain.low <= 1:
            return replace(found, verdict="within_noise")
        single = self._single(found, reader_tg, writer_tg, switch)
        if single and single.beaten_from_tokens is None and self._surely_reads_sooner(single.config, found, switch):
            return replace(found, verdict="short_prompt", single=single)
        ends = (switch, gain.value), (min(switches), gain.high), (max(switches), gain.low)
        tokens = Estimate(*(math.ceil(seconds * reader_tg / (1 - 1 / ratio)) for seconds, ratio in ends))
        outlasts = single and (single.beaten_from_tokens or math.inf) > tokens.high
        return replace(found, verdict="pays", pays_from_tokens=tokens, single=single if outlasts else None)

    def _surely_reads_sooner(self, config: Config, found: Handoff, switch: float) -> bool:
        ratios = self._state.objective.ratios(config, found.reader.config)
        return found.prompt_seconds / ratios["pp"].low < found.prompt_seconds + switch

    def _single(self, found: Handoff, reader_tg: float, writer_tg: float, switch: float) -> Single | None:
        """The prediction only places each command between the two that were measured."""
        reader, writer, pp, tg = found.reader.config, found.writer.config, self._speeds["pp"], self._speeds["tg"]
        predicted_saving, saving = 1 / tg[reader] - 1 / tg[writer], 1 / reader_tg - 1 / writer_tg
        singles = []
        for config in self._configs:
            prompt_seconds = found.prompt_seconds * pp[reader] / pp[config]
            lead = found.prompt_seconds + switch - prompt_seconds
            if lead > 0 and tg[config] > tg[reader] and predicted_saving > 0:
                slower = max(0.0, 1 / tg[config] - 1 / tg[writer]) / predicted_saving * saving
                tokens = math.ceil(lead / slower) if slower else None
                singles.append(Single(config, prompt_seconds, 1 / (1 / writer_tg + slower), tokens))
        return max(singles, key=lambda s: (s.beaten_from_tokens or math.inf, -s.prompt_seconds), default=None)
