"""Running commands in turns that differ in their model or their llama-server, and what the rounds show.

Each side has a tuning run of its own, which learns from the side's turns. No session is changed by them.
"""

import contextlib
import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tuner.core.knobs import Config
from tuner.core.units import counted, figure_text
from tuner.events import Notice
from tuner.measure.clock import Clock
from tuner.measure.compare import Contender, compare
from tuner.measure.probes import ProbeDuration
from tuner.measure.rounds import SLOW_FACTOR
from tuner.measure.statistics import repeated_interval
from tuner.predict.objective import Objective
from tuner.records.jobs import Check, Comparison, Progress, Turn
from tuner.records.setup import Setup
from tuner.records.trials import Gain, Speeds, Timing, Trial
from tuner.search.comparison import USUAL_ROUNDS
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun
from tuner.tuning.job_run import JobRun, Work, last_failure

J = TypeVar("J", bound=Comparison | Check)
NEGLIGIBLE = 1.06  # two commands count as equally fast once the interval rules out a factor this large
LEAST_ROUNDS = 2  # a single round has no spread of its own
# A busy program can slow two or three runs of one command alike. Only a gain larger than any slowdown needs fewer.
_LEAST_ROUNDS_IF_DISTURBED = 4
_MOST_FAILURES = 2  # one crash may be chance
_HOPELESS_RUNS = 8
_COOLING_SECONDS = 5


@dataclass(frozen=True)
class Side:
    label: str
    setup: Setup
    config: Config
    known: Sequence[Trial]  # its session's trials, by which the probes are sized and scaled


def is_tie(gain: Gain) -> bool:
    return gain.low > 1 / NEGLIGIBLE and gain.high < NEGLIGIBLE


def figures_of(speeds: Speeds) -> list[str]:
    """Write the prompt speed, the generation speed and the request's time, each with ≈ if it was scaled up."""
    mark = "≈" if speeds.basis == "scaled" else ""
    return [mark + figure_text(figure) for figure in (speeds.pp, speeds.tg, speeds.seconds)]


def timings_of(runs: Sequence[Trial]) -> list[Timing]:
    return [timing for run in runs for timing in run.timings]


class Match(Generic[J]):
    """The rules by which compare() runs the sides. The turns are saved in the job, so a match can be resumed.

    `line_up` names the sides of the next round, or none to end the match. With `same_work`, all sides run one command
    on one model. They then run the same probes, and one speed model scales them, so that its errors cancel.
    """

    def __init__(
        self,
        run: JobRun[J],
        sides: Mapping[int, Side],
        line_up: Callable[[], list[int]],
        on_round: Callable[[], J],
        prompt_scale: float = 1.0,
        same_work: bool = False,
    ) -> None:
        self._run = run
        self._sides = sides
        self._line_up = line_up
        self._on_round = on_round
        self._same_work = same_work
        self._round = max((turn.round for turn in run.job.turns), default=0)
        self._earlier_turns = len(run.job.turns)
        self._waiting: list[int] = []
        self._tunings = {index: self._tuning_for(index) for index in sides}
        self._steps = {}
        for index, side in sides.items():
            planner = self._tunings[self._judge_of(index)]
            usual = planner.schedule.duration()
            duration = ProbeDuration(usual.prompt_seconds * prompt_scale, usual.gen_seconds)
            self._steps[index] = planner.state.probes.fixed_probe(side.config, duration)

    def play(self) -> Work[J, None]:
        with contextlib.ExitStack() as engines:
            for tuning in self._tunings.values():
                engines.callback(tuning.close)
            yield from compare(self)

    def next_round(self) -> list[Contender[int, Notice | Progress | J]]:
        """Every other round runs backwards, so that drift favours no side."""
        order = [index for index in self._line_up() if not self.failure(index)]
        if self.round_seconds(order) > self._run.clock.left() or self._is_crowded_out():
            return []
        self._round += 1
        if self._round % 2 == 0:
            order.reverse()
        self._waiting = list(order)
        return [Contender(index, functools.partial(self._take_turn, index)) for index in order]

    def may_run(self, name: int) -> bool:
        return name in self._waiting and self._tunings[name].may_go_on()

    def round_seconds(self, sides: Sequence[int]) -> float:
        """Predict the time of a round of these sides."""
        return sum(
            self._state(side).durations.run_seconds(self._sides[side].config, self._steps[side]) for side in sides
        )

    def failure(self, side: int) -> str:
        """Say why a side does not run, or return an empty string if it does."""
        failed = [trial for trial in self._state(side).trials if trial.outcome not in ("ok", "stopped")]
        return last_failure(failed) if len(failed) >= _MOST_FAILURES else ""

    def runs(self, side: int) -> dict[int, Trial]:
        """Return the side's good, undisturbed runs by their rounds."""
        disturbed = self._state(side).disturbed
        turns = [turn for turn in self._run.job.turns if turn.side == side and turn.trial.outcome == "ok"]
        return {turn.round: turn.trial for turn in turns if turn.trial.number not in disturbed}

    @property
    def disturbed_runs(self) -> int:
        return sum(len(self._state(side).disturbed) for side in self._sides)

    def disturbance_notes(self) -> list[str]:
        if not self.disturbed_runs:
            return []
        note = f"The figures leave out {counted(self.disturbed_runs, 'run')} that something else slowed."
        if any(turn.trial.crowded for turn in self._run.job.turns):
            note += " Other programs competed for the cores. Close them for steadier figures."
        return [note]

    def objective(self, side: int) -> Objective:
        return self._state(self._judge_of(side)).objective

    def speeds(self, side: int) -> Speeds | None:
        return self.objective(side).speeds(self._sides[side].config, timings_of(list(self.runs(side).values())))

    def gain(self, side: int, over: int, doubt: float = 0.0) -> Gain | None:
        """Return how many times as fast one side is as another, or None until enough rounds have counted.

        `doubt` is the standard deviation of a further error, which no round lessens.
        """
        shared = sorted(self.runs(side).keys() & self.runs(over).keys())
        if len(shared) < LEAST_ROUNDS:
            return None
        ours = [self.runs(side)[number] for number in shared]
        theirs = [self.runs(over)[number] for number in shared]
        pairs = zip(self.log_seconds(side, ours), self.log_seconds(over, theirs), strict=True)
        rounds = [their_time - our_time for our_time, their_time in pairs]
        variance = doubt**2
        if not self._same_work:
            variance += self._scaling_variance(side, ours) + self._scaling_variance(over, theirs)
        noise = math.hypot(self.noise(side), self.noise(over))
        return self.trusted(repeated_interval(statistics.fmean(rounds), rounds, noise, variance), len(rounds))

    def trusted(self, gain: Gain, rounds: int) -> Gain | None:
        """Return the gain, unless it rests on so few rounds that a busy program could explain it."""
        # Two rounds run one side twice in a row, so one slowdown that is too slight to be noticed can hit both runs.
        is_slight = 1 / SLOW_FACTOR < gain.ratio < SLOW_FACTOR
        if rounds < USUAL_ROUNDS and is_slight and not gain.low <= 1 <= gain.high:
            return None
        if not self.disturbed_runs or rounds >= _LEAST_ROUNDS_IF_DISTURBED:
            return gain
        worst = max(self._state(side).worst_slowdown for side in self._sides)
        return gain if gain.low > worst or gain.high < 1 / worst else None

    def log_seconds(self, side: int, runs: Sequence[Trial]) -> list[float]:
        """Return the log of the time that each run takes for the user's goal."""
        objective = self.objective(side)
        speeds = objective.speeds_of_runs(self._sides[side].config, [run.timings for run in runs])
        return [math.log(objective.goal_seconds(each)) for each in speeds]

    def noise(self, side: int) -> float:
        """Return the spread that one run of a side is expected to have."""
        speeds = self.speeds(side)
        assert speeds
        shares = self.objective(side).goal_shares(speeds)
        return sum(share * self._state(side).model.noise(phase) for phase, share in shares.items())

    def _scaling_variance(self, side: int, runs: Sequence[Trial]) -> float:
        """Return the doubt from scaling a side's probes, by comparing them with probes that are the requests whole."""
        whole = []
        for index, request in enumerate(self._sides[side].setup.workload.requests):
            whole.append(Timing("pp", request.prompt, request.cached, 1, request=index))
            whole.append(Timing("tg", request.gen, request.cached + request.prompt, 1, request=index))
        config = self._sides[side].config
        speeds = self.speeds(side)
        assert speeds
        return self.objective(side).scaling_variance([(config, timings_of(runs), speeds), (config, whole, speeds)])

    def _is_crowded_out(self) -> bool:
        """While other programs keep the cores busy, further rounds cannot settle anything."""
        latest = self._run.job.turns[self._earlier_turns :][-_HOPELESS_RUNS:]
        return len(latest) == _HOPELESS_RUNS and all(turn.trial.crowded for turn in latest)

    def _state(self, side: int) -> SearchState:
        return self._tunings[side].state

    def _judge_of(self, side: int) -> int:
        return min(self._sides) if self._same_work else side

    def _tuning_for(self, index: int) -> TuningRun:
        side = self._sides[index]
        # The commands are given, so they are timed however little VRAM they leave.
        setup = replace(self._run.within_budget(side.setup), reserve_mib=(0,) * len(side.setup.reserve_mib))
        state = SearchState(setup, [side.known])
        state.tell(*(turn.trial for turn in self._run.job.turns if turn.side == index))
        return TuningRun(state, Clock(), self._run.control)

    def _take_turn(self, index: int) -> Work[J, None]:
        run = self._run
        side = self._sides[index]
        tuning = self._tunings[index]
        tuning.clock.deadline = tuning.clock.now() + run.clock.left()
        self._waiting.remove(index)
        for why in (f"Running in turns, round {self._round}.", "Running again, since the last run was disturbed."):
            if any(trial.throttled for trial in [*side.known, *(turn.trial for turn in run.job.turns)]):
                yield from run.follow(tuning.cool_down(_COOLING_SECONDS), side.label)
            known = len(tuning.state.trials)
            sitting = tuning.sitting
            yield from run.follow(tuning.run("confirm", side.config, why, self._steps[index].copy), side.label)
            tuning.close()  # The embedded engine would keep its weights in the VRAM that the next side needs.
            if tuning.sitting != sitting:  # No round spans a pause.
                self._round += 1
                self._waiting = []
            turns = [Turn(self._round, index, replace(trial, log="")) for trial in tuning.state.trials[known:]]
            run.update(turns=(*run.job.turns, *turns))
            if turns[-1].trial.number not in tuning.state.disturbed or not tuning.may_go_on():
                break
        if not self._waiting:
            yield self._on_round()
