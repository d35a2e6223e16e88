"""Has the engine size its own buffers, which loads no weights."""

import contextlib
import time
from dataclasses import astuple, replace

from tuner.core.control import Control
from tuner.core.knobs import Config
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import Engine, EngineFailure
from tuner.engines.server import ServerEngine
from tuner.features.plan.situation import Situation
from tuner.features.plan.sizing import Check, Layout, Memory, Sizer
from tuner.records.setup import Setup
from tuner.records.trials import Buffers
from tuner.sessions.lock import is_occupied

_PATIENCE_SECONDS = 60
_MOST_RUNS = 3  # the corrected sizes may move a layer, which changes the compute buffer again
_MOST_CELLS = 1 << 23  # even a dry run keeps about 50 bytes for each token of context
_ROUNDING_MIB = 1.01  # the server reports whole MiB, rounded down


class DryRuns:
    """Adds to a sizer's checks. Without a Control to stop them by, it starts none."""

    def __init__(self, situation: Situation, control: Control | None) -> None:
        self._situation = situation
        self._control = None if is_occupied() else control  # they take VRAM, which would spoil a measurement
        self.failed = False

    def settle(self, sizer: Sizer) -> None:
        """For the users and the context that were asked for."""
        for _ in range(_MOST_RUNS):
            if not self.check(sizer, sizer.lay_out()):
                break

    def check(self, sizer: Sizer, layout: Layout) -> bool:
        """Says whether it told anything new."""
        checks, real = sizer.checks, _runnable(self._situation, layout)
        is_known = any((each.setup.workload, each.config) == (layout.setup.workload, layout.config) for each in checks)
        if is_known or not real or not self._control or self._control.stopped or self.failed:
            return False
        reported = _dry_run(*real, self._control)
        self.failed = not reported
        checks += [_compare(layout, *real, reported)] if reported else []
        return not self.failed


def _runnable(situation: Situation, layout: Layout) -> tuple[Setup, Config] | None:
    """The same on the real devices, where that tells anything about the planned ones."""
    engine, setup, config = situation.found.engine, layout.setup, layout.config
    can_run = engine.fits_itself or (engine.kind == "embedded" and engine.version and not setup.fixed.kept)
    if not can_run or setup.workload.total_ctx > _MOST_CELLS:
        return None
    if engine.devices != setup.engine.devices:
        if setup.model.is_known and not (len(engine.devices) == len(setup.engine.devices) == 1):
            return None
        config = replace(config, devices=None, split=None)
    return replace(setup, engine=engine, reserve_mib=(0,) * len(engine.devices)), config


def _dry_run(setup: Setup, config: Config, control: Control) -> dict[str, Buffers]:
    engine: Engine = ServerEngine(setup) if setup.engine.kind == "server" else EmbeddedEngine(setup)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.closing(engine), contextlib.closing(engine.dry_run(config)) as job:
        try:
            while not control.stopped and time.monotonic() < deadline:
                next(job)
        except StopIteration as done:
            return dict(done.value)
        except EngineFailure:
            pass
    return {}


def _compare(layout: Layout, real: Setup, config: Config, reported: dict[str, Buffers]) -> Check:
    calculated = Memory(real).buffers(config)

    def best_known(ours: float, theirs: float) -> float:
        is_unknown = not theirs and real.engine.kind == "embedded"
        return ours if is_unknown or abs(ours - theirs) < _ROUNDING_MIB else theirs

    known = {
        name: Buffers(*map(best_known, astuple(sizes), astuple(reported.get(name, Buffers()))))
        for name, sizes in calculated.items()
    }
    if len(known) == len(layout.devices) and (len(known) <= 2 or real.engine.devices == layout.setup.engine.devices):
        names = list(layout.devices)
    else:  # other devices than the planned ones: only the error of the cache carries over
        names = [f"real {name}" for name in known]
    by_name = [dict(zip(names, sizes.values(), strict=True)) for sizes in (calculated, known)]
    return Check(layout.setup, layout.config, *by_name)
