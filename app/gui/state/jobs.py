"""What holds the machine, and which work has to wait for it.

There are three kinds of work:

- An activity, such as tuning, needs the machine to itself. It goes through `JobManager.start`.
- An analysis costs enough CPU time to spoil a measurement. It goes through `JobManager.analyse`, and waits.
- Quick work, such as reading the store, goes straight to the bridge.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from app.gui.state.base import State
from app.gui.workers import Bridge, OnError, as_stream, errors_only, ignore
from tuner.core.control import Control

_T = TypeVar("_T")
OnDelay = Callable[[str], None]
DELAY_MESSAGE = "A measurement is under way. This is worked out when it ends, so as not to spoil its timings."
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Activity:
    name: str
    obstacle: str  # It tells the user why nothing else can start.
    is_measurement: bool = False  # Analyses wait for a measurement.
    closing_warning: str = ""  # Without one, the window closes unasked.


TUNING = Activity(
    "tuning",
    "Tuning is under way. Wait for it, or stop it.",
    is_measurement=True,
    closing_warning="Tuning is under way. Its trials are saved, and it can be resumed later.",
)
MEASURING_THREADS = Activity(
    "measuring threads",
    "CPU threads are being measured. Wait for that, or stop it.",
    is_measurement=True,
    closing_warning="CPU threads are being measured. Closing stops that, and its figures are not saved.",
)
PROBING = Activity(
    "probing",
    "A server is being probed. Wait for that, or stop it.",
    is_measurement=True,
    closing_warning="A server is being probed. Closing stops that, and its figures are not saved.",
)
HANDING_OFF = Activity(
    "handing off",
    "A handoff is under way. Wait for it, or stop it.",
    is_measurement=True,
    closing_warning="A handoff is under way. Closing stops it, and its replies are not saved.",
)
SERVING = Activity(
    "serving",
    "A server is running. Stop the server first.",
    closing_warning="The server stops when this window closes.",
)
FETCHING = Activity("fetching", "Fetching llama-server…")
AWAITING_SERVER = Activity("awaiting the user's server", "Tuning is waiting for your server to stop.")


@dataclass(frozen=True)
class Jobs:
    activities: tuple[Activity, ...] = ()  # These hold the machine now.
    other_instance: str = ""  # It says what another GGUF Tuner was doing when it was last looked for.

    @property
    def is_measuring(self) -> bool:
        return any(activity.is_measurement for activity in self.activities)

    def obstacle_to(self, wanted: Activity) -> str:
        """Return why the activity cannot start now, or an empty string if it can."""
        for activity in self.activities:
            is_probe_of_our_server = wanted is PROBING and activity is SERVING
            if not is_probe_of_our_server:
                return activity.obstacle
        return ""

    def closing_warning(self) -> str:
        """Return what the user would interrupt by closing the window, or an empty string."""
        return " ".join(activity.closing_warning for activity in self.activities if activity.closing_warning)


@dataclass(frozen=True)
class _Analysis(Generic[_T]):
    work: Callable[[Control], Generator[_T, None, None]]
    on_item: Callable[[_T], None]
    on_end: OnError
    on_delay: OnDelay


class _Delayed:
    """A worker yields this to say that its analysis waits for another GGUF Tuner."""


class JobManager(State[Jobs]):
    def __init__(self, bridge: Bridge) -> None:
        super().__init__(Jobs())
        self._bridge = bridge
        self._controls: dict[Activity, Control] = {}
        self._analyses: dict[str, _Analysis[Any]] = {}  # These have not ended. They are running or waiting.
        # Worker threads share these two, so that a measurement can wait until no analysis is computing.
        self._computing = 0
        self._computing_changed = threading.Condition()

    def start(
        self,
        activity: Activity,
        work: Callable[[Control], Generator[_T, None, None]],
        on_item: Callable[[_T], None],
        on_end: OnError,
    ) -> None:
        """Run `work` like Bridge.stream, and hold the machine until it has ended.

        If something else holds the machine, `on_end` is told so at once.
        """
        obstacle = self.value.obstacle_to(activity)
        if obstacle:
            on_end(obstacle)
            return

        def run(control: Control) -> Generator[_T, None, None]:
            if activity.is_measurement:
                self._wait_for_analyses()
            yield from work(control)

        def end(error_message: str) -> None:
            del self._controls[activity]
            self._set_activities(tuple(self._controls))
            on_end(error_message)

        self._set_activities((*self._controls, activity))
        self._controls[activity] = self._bridge.stream(activity.name, run, on_item, end)

    def stop(self, activity: Activity) -> None:
        """Ask the activity to stop, if it is running. It holds the machine until it has done so."""
        if activity in self._controls:
            self._controls[activity].stop()

    def set_paused(self, activity: Activity, is_paused: bool) -> None:
        if activity not in self._controls:
            return
        if is_paused:
            self._controls[activity].pause()
        else:
            self._controls[activity].unpause()

    def analyse(
        self,
        name: str,
        work: Callable[[Control], _T],
        on_result: Callable[[_T], None],
        on_error: OnError,
        on_delay: OnDelay = ignore,
    ) -> None:
        """Run `work` like Bridge.call, but never during a measurement, whether of this window or of another instance.

        `on_delay` is given a sentence for the user whenever the work has to wait. Work that a measurement interrupts
        starts again from the beginning afterwards.
        """
        self.analyse_in_steps(name, as_stream(work), on_result, errors_only(on_error), on_delay)

    def analyse_in_steps(
        self,
        name: str,
        work: Callable[[Control], Generator[_T, None, None]],
        on_item: Callable[[_T], None],
        on_end: OnError,
        on_delay: OnDelay = ignore,
    ) -> None:
        """Do what analyse() does, for work that yields several items."""
        self._analyses[name] = _Analysis(work, on_item, on_end, on_delay)
        self._schedule(name)

    def cancel(self, name: str) -> None:
        """Cancel the analysis of that name, whether it is running or waiting."""
        self._analyses.pop(name, None)
        self._bridge.cancel(name)

    def debounce(self, name: str, delay_ms: int, callback: Callable[[], None]) -> None:
        """Cancel the analysis of that name, and call `callback` once the user has paused for `delay_ms`."""
        self.cancel(name)
        self._bridge.debounce(name, delay_ms, callback)

    def look_for_other_instance(self) -> None:
        def take(description: str) -> None:
            self._update(other_instance=description)

        self._bridge.call("other instance", lambda _: _describe_other_instance(), take, ignore)

    def close(self) -> None:
        """Stop all work, and wait until no thread or child process is left."""
        self._analyses.clear()
        self._controls.clear()
        self._bridge.close()
        self._update(activities=())

    def _set_activities(self, activities: tuple[Activity, ...]) -> None:
        was_measuring = self.value.is_measuring
        unfinished = dict(self._analyses)
        self._update(activities=activities)
        if self.value.is_measuring == was_measuring:
            return
        for name, analysis in unfinished.items():
            if self._analyses.get(name) is analysis:  # A listener to `changed` may have replaced or cancelled it.
                self._schedule(name)

    def _schedule(self, name: str) -> None:
        """Start the analysis, or hold it back while this window measures."""
        analysis = self._analyses[name]
        if self.value.is_measuring:
            self._bridge.cancel(name)
            analysis.on_delay(DELAY_MESSAGE)
            return

        def take(item: object) -> None:
            if isinstance(item, _Delayed):
                analysis.on_delay(DELAY_MESSAGE)
            else:
                analysis.on_item(item)

        def end(error_message: str) -> None:
            del self._analyses[name]
            analysis.on_end(error_message)

        self._bridge.stream(name, functools.partial(self._compute, analysis), take, end)

    def _compute(self, analysis: _Analysis[_T], control: Control) -> Generator[_T | _Delayed, None, None]:
        """Run the analysis once no other instance measures. This runs in a worker thread."""
        with self._counted_as_computing():  # The first look imports modules, which takes CPU time too.
            must_wait = _is_other_instance_measuring()
        if must_wait:
            yield _Delayed()
            while not control.stopped and _is_other_instance_measuring():
                time.sleep(_POLL_SECONDS)
        with self._counted_as_computing():
            if not control.stopped:
                yield from analysis.work(control)

    @contextlib.contextmanager
    def _counted_as_computing(self) -> Iterator[None]:
        with self._computing_changed:
            self._computing += 1
        try:
            yield
        finally:
            with self._computing_changed:
                self._computing -= 1
                self._computing_changed.notify_all()

    def _wait_for_analyses(self) -> None:
        """Block until no analysis is computing. They have been told to stop, but not all of them can stop midway."""
        with self._computing_changed:
            self._computing_changed.wait_for(lambda: self._computing == 0)


# These run in workers. Importing the lock at the top would delay the window's start.


def _is_other_instance_measuring() -> bool:
    from tuner.sessions.lock import is_serving, is_tuning_elsewhere

    return is_tuning_elsewhere() and not is_serving()


def _describe_other_instance() -> str:
    from tuner.sessions.lock import is_tuning_elsewhere, occupation

    return f"{occupation()}. You can browse here, and tune when it ends." if is_tuning_elsewhere() else ""
