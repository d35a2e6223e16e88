"""VRAM, RAM, pp/s and tg/s on one time axis, with a band for each trial."""

import math

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tuner.core.units import size_text
from tuner.records.trials import Trial
from tuner.sessions.session import Session
from widgets.common.layout import column
from widgets.common.wording import GENERATION_SPEED, PROMPT_SPEED, has_failed
from widgets.plots.failure_lane import FailureLane
from widgets.plots.strip import Band, Series, Strip, Ticks
from widgets.plots.traces import Traces, gib
from widgets.plots.vram_series import readable_gpus, vram_series

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
_MOST_TIME_TICKS, _MOST_TRIAL_NUMBERS = 8, 28
_SHORTEST_LIVE_SECONDS = 20


class Timeline(QWidget):
    trial_clicked = Signal(Trial)

    def __init__(self) -> None:
        super().__init__()
        self.vram, self.ram = Strip("VRAM in use", " GiB"), Strip("RAM in use", " GiB")
        self.pp = Strip(PROMPT_SPEED, first_colour=2, filled=True)
        self.tg = Strip(GENERATION_SPEED, first_colour=3, filled=True)
        self._strips = self.vram, self.ram, self.pp, self.tg
        self._traces: Traces | None = None
        self._live = False
        self._readable: list[int] = []
        self.failures = FailureLane()
        self._column = column(*self._strips, self.failures, gap=2, stretches=(0, 4, 4, 5))
        self.setLayout(self._column)
        self.setMinimumHeight(310)  # any less, and the readings overlap
        self.failures.trial_clicked.connect(self.trial_clicked)
        for strip in self._strips:
            strip.time_clicked.connect(self._pick_trial)

    def show_session(self, session: Session, live: bool) -> None:
        is_new = self._traces is None or self._traces.session is not session or live != self._live
        if is_new or self._traces is None:
            self._traces, self._live = Traces(session), live
        self._traces.catch_up()
        readable = readable_gpus(self._traces)
        if is_new or readable != self._readable:
            self._readable = readable
            self._name_series(self._traces)
        # While live, the axis grows a tick at a time: a picture that stands still is calmer and cheaper.
        seconds = max(session.at, _SHORTEST_LIVE_SECONDS if live else 1)
        step = next((step for step in _TICK_SECONDS if seconds / step <= _MOST_TIME_TICKS), seconds / _MOST_TIME_TICKS)
        if live:
            seconds = step * math.ceil(seconds / step)
        bands, numbers = _trial_bands(session, seconds, live)
        self.vram.show_ticks("top", numbers)
        self.tg.show_ticks("bottom", [(k * step, clock_text(k * step)) for k in range(math.ceil(seconds / step - 0.2))])
        since = session.running.at if live and session.running else session.at
        for strip in self._strips:
            strip.redraw(seconds, bands, (since, session.at - since), live)
        self.failures.show_failures([trial for trial in session.trials if has_failed(trial)], seconds)

    def _pick_trial(self, at: float) -> None:
        trials = self._traces.session.trials if self._traces else []
        if picked := next((trial for trial in trials if trial.started <= at <= trial.ended), None):
            self.trial_clicked.emit(picked)

    def _name_series(self, traces: Traces) -> None:
        peaks, speed = ("", "latest") if self._live else ("peaks; ", "peak")
        self._name_gpus(traces, peaks)
        total_mib = traces.session.setup.machine.ram_mib
        ram = [Series("System", traces.ram, gib(total_mib)), Series("llama.cpp", traces.engine_ram)]
        self.ram.show_series(ram, f"{peaks}of {size_text(total_mib)} in all")
        self.pp.show_series([Series(speed, traces.pp)])
        self.tg.show_series([Series(speed, traces.tg)])

    def _name_gpus(self, traces: Traces, peaks: str) -> None:
        series, notes = vram_series(traces)
        self._column.setStretchFactor(self.vram, 7 if series else 3)
        if series:
            lines = {"― total": any(each.total for each in series), "╌ reserve": any(each.limit for each in series)}
            key = peaks + "  ".join(name for name, drawn in lines.items() if drawn)
            self.vram.show_series(series, "\n".join([key.removesuffix("; "), *notes]).strip())
        else:
            self.vram.show_series([], absence=" ".join(notes) or "No GPU, so no VRAM: the model runs on the CPU.")


def _trial_bands(session: Session, seconds: float, live: bool) -> tuple[list[Band], Ticks]:
    """Every other trial is shaded, and so is each that failed. Numbers are left out where they would collide."""
    bands, middles = [], []
    for trial in session.trials:
        failed = has_failed(trial)
        if failed or trial.number % 2:
            bands.append(Band(trial.started, trial.ended, "error_fill" if failed else "band"))
        middles.append(((trial.started + trial.ended) / 2, trial.number))
    if live and session.running:
        middles.append((session.running.at + seconds / _MOST_TRIAL_NUMBERS / 2, session.running.number))
    numbers: list[tuple[float, str]] = []
    for middle, number in middles:
        room = seconds / _MOST_TRIAL_NUMBERS * max(1, len(str(number)) - 1)
        if not numbers or (middle - numbers[-1][0] >= room and middle + room / 4 <= seconds):
            numbers.append((middle, str(number)))
    return bands, numbers


def clock_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
