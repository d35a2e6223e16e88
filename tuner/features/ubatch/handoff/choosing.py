"""Which commands read and write, and whether switching between them pays."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config
from tuner.features.ubatch.analysis import at_each_ubatch
from tuner.features.ubatch.handoff.records import Handoff, Round, Single
from tuner.measure.statistics import interval
from tuner.records.trials import Phase
from tuner.search.state import SearchState

# A saved slot can be restored only where these knobs are the same.
_SLOT_FORMAT_KNOBS = ("flash_attn", "cache_type_k", "cache_type_v")
# A command with this share of the best speed counts as just as fast.
_AS_FAST_SHARE = 0.995
# The machine may be busier now than it was in the session.
_LEAST_NOISE = 0.015
# After a command does not fit, the next must leave this much more VRAM free. The step doubles each time.
_FIRST_STEP_BACK_MIB = 128


class Candidates:
    """The commands that are predicted to fit, and that can restore a slot of the tuned command."""

    def __init__(self, state: SearchState, tuned: Config) -> None:
        self._state = state
        self._tuned = tuned
        self._configs = _compatible_configs(state, tuned)
        self._step_back_mib = _FIRST_STEP_BACK_MIB
        predicted = state.objective.predict(self._configs)
        self._pp: dict[Config, float] = dict(zip(self._configs, predicted.values("pp").tolist(), strict=True))
        self._tg: dict[Config, float] = dict(zip(self._configs, predicted.values("tg").tolist(), strict=True))

    def best(self, phase: Phase) -> Config:
        """Return the reader for "pp", or the writer for "tg"."""
        return self._best_reader() if phase == "pp" else self._best_writer()

    def reading_seconds(self, config: Config, tokens: int) -> float:
        """Return the time in which the command is predicted to read a prompt of that length."""
        return tokens / self._pp[config]

    def rule_out(self, config: Config) -> bool:
        """Drop a command that did not fit, and all that leave hardly more VRAM free. Return whether any is left."""
        needed_mib = self._least_free_mib(config) + self._step_back_mib
        self._configs = [other for other in self._configs if self._least_free_mib(other) >= needed_mib]
        self._step_back_mib *= 2
        return bool(self._configs)

    def judge(self, handoff: Handoff, rounds: Sequence[Round]) -> Handoff:
        """Return the handoff with the figures of these rounds, and the verdict on them."""
        reader_tg = statistics.geometric_mean(each.reader_tg for each in rounds)
        writer_tg = statistics.geometric_mean(each.writer_tg for each in rounds)
        gain = self._tg_gain(rounds)
        switch_times = [each.switch_seconds for each in rounds]
        switch_seconds = statistics.median(switch_times)
        handoff = replace(
            handoff,
            rounds=tuple(rounds),
            reader_tg=reader_tg,
            writer_tg=writer_tg,
            switch_seconds=switch_seconds,
            tg_gain=gain,
        )
        if handoff.reader.config.placement() == handoff.writer.config.placement():
            return replace(handoff, verdict="no_trade")
        if gain.low <= 1:
            return replace(handoff, verdict="within_noise")

        single = self._best_single(handoff, reader_tg, writer_tg, switch_seconds)
        if single and single.beaten_from_tokens is None:
            # Even at the slow end of its prediction, it must read sooner than the handoff reads and switches.
            least_pp_ratio = self._state.objective.ratios(single.config, handoff.reader.config)["pp"].low
            if handoff.prompt_seconds / least_pp_ratio < handoff.prompt_seconds + switch_seconds:
                return replace(handoff, verdict="short_prompt", single=single)

        pays_from = Estimate(
            value=_tokens_to_make_up(switch_seconds, reader_tg, gain.value),
            low=_tokens_to_make_up(min(switch_times), reader_tg, gain.high),
            high=_tokens_to_make_up(max(switch_times), reader_tg, gain.low),
        )
        if single and _tokens_ahead(single) <= pays_from.high:
            single = None  # It is no better than staying with the reader.
        return replace(handoff, verdict="pays", pays_from_tokens=pays_from, single=single)

    def _best_reader(self) -> Config:
        """The tuned command reads, unless another clearly beats it."""
        if self._tuned in self._configs:
            fastest = max(self._configs, key=lambda config: self._pp[config])
            ratio = self._state.objective.ratios(fastest, self._tuned)["pp"]
            if not (ratio.is_a_change and ratio.value > 1):
                return self._tuned
        return _fastest(self._configs, self._pp, tie_breaker=self._tg)

    def _best_writer(self) -> Config:
        """The writer's start is a part of the switch, so it avoids a load mode that copies the weights."""
        usual_load_mode = self._state.setup.fixed.pinned.load_mode
        quick_to_start = [config for config in self._configs if config.load_mode == usual_load_mode]
        return _fastest(quick_to_start or self._configs, self._tg, tie_breaker=self._pp)

    def _least_free_mib(self, config: Config) -> float:
        return min(self._state.memory.free_mib(config).values(), default=0.0)

    def _tg_gain(self, rounds: Sequence[Round]) -> Estimate:
        log_ratios = [math.log(each.writer_tg / each.reader_tg) for each in rounds]
        # A ratio has the noise of two timings.
        noise = math.sqrt(2) * max(_LEAST_NOISE, self._state.model.noise("tg"))
        gain = interval(statistics.fmean(log_ratios), log_ratios, noise)
        return Estimate(gain.ratio, gain.low, gain.high)

    def _best_single(
        self, handoff: Handoff, reader_tg: float, writer_tg: float, switch_seconds: float
    ) -> Single | None:
        """Return the command that stays ahead of the handoff for longest, if any generates faster than the reader.

        The prediction is trusted only to place each command between the two that were measured.
        """
        reader = handoff.reader.config
        writer = handoff.writer.config
        # These are the seconds that the writer saves on each generated token.
        predicted_saving = 1 / self._tg[reader] - 1 / self._tg[writer]
        measured_saving = 1 / reader_tg - 1 / writer_tg
        if predicted_saving <= 0:
            return None

        singles = []
        for config in self._configs:
            prompt_seconds = handoff.prompt_seconds * self._pp[reader] / self._pp[config]
            lead_seconds = handoff.prompt_seconds + switch_seconds - prompt_seconds
            if lead_seconds <= 0 or self._tg[config] <= self._tg[reader]:
                continue
            predicted_loss = max(0.0, 1 / self._tg[config] - 1 / self._tg[writer])
            loss_per_token = predicted_loss / predicted_saving * measured_saving
            beaten_from_tokens = math.ceil(lead_seconds / loss_per_token) if loss_per_token else None
            tg = 1 / (1 / writer_tg + loss_per_token)
            singles.append(Single(config, prompt_seconds, tg, beaten_from_tokens))
        return max(singles, key=lambda single: (_tokens_ahead(single), -single.prompt_seconds), default=None)


def _compatible_configs(state: SearchState, tuned: Config) -> list[Config]:
    nearby = [tuned, *at_each_ubatch(state, tuned), *state.space.edges(tuned)]
    compatible = [config for config in nearby if _can_share_a_slot(config, tuned)]
    # Copying the weights costs start-up time, so that load mode is offered only if the session chose it.
    load_modes = (state.setup.fixed.pinned.load_mode, tuned.load_mode)
    configs = dict.fromkeys(replace(config, load_mode=mode) for mode in load_modes for config in compatible)
    # The tuned command has run, so it stays whatever the prediction says.
    return [
        config
        for config in configs
        if replace(config, load_mode=tuned.load_mode) == tuned or state.space.allows(config)
    ]


def _can_share_a_slot(config: Config, other: Config) -> bool:
    has_same_format = all(getattr(config, knob) == getattr(other, knob) for knob in _SLOT_FORMAT_KNOBS)
    # The handoff's script sets one environment for both commands.
    return has_same_format and config.environment() == other.environment()


def _fastest(configs: Sequence[Config], speeds: dict[Config, float], tie_breaker: dict[Config, float]) -> Config:
    best_speed = max(speeds[config] for config in configs)
    equals = [config for config in configs if speeds[config] >= _AS_FAST_SHARE * best_speed]
    return max(equals, key=lambda config: tie_breaker[config])


def _tokens_to_make_up(switch_seconds: float, reader_tg: float, tg_gain: float) -> int:
    """Return the number of generated tokens after which the writer has saved the time of the switch."""
    return math.ceil(switch_seconds * reader_tg / (1 - 1 / tg_gain))


def _tokens_ahead(single: Single) -> float:
    return single.beaten_from_tokens or math.inf
