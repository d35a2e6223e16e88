"""Short real runs, for the tests of what can go wrong in one."""

import ctypes
import sys

import pytest

import tuner
from tuner import Control, Options, Store, events

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, limits or a shell script")
ON_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
needs_symlinks = pytest.mark.skipif(ON_WINE, reason="Wine only pretends to make symbolic links")


def small_options(model, server, **changes):
    return Options(model=str(model), ctx=512, prompt_tokens=128, gen_tokens=32, server=str(server), **changes)


def until_trials(count, start):
    """The events of `start(control)`, which is stopped once that many more trials have ended."""
    control = Control()
    for event in start(control):
        count -= isinstance(event, events.TrialEnded)
        if count <= 0:
            control.stop()
        yield event


def tuned_for_a_trial(options):
    started, *_ = until_trials(1, lambda control: tuner.tune(options, control))
    return Store().load(started.session)


def resumed_for_a_trial(session_id, accept=False):
    list(until_trials(1, lambda control: tuner.resume(session_id, control, accept=accept)))
    return Store().load(session_id)
