"""Has the engine size its own buffers, which loads no weights, so that the formula's sizes can be corrected."""

import contextlib
import time
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.generators import Running
from tuner.core.knobs import Config
from tuner.core.units import MIB
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import Engine, EngineFailure
from tuner.engines.server import ServerEngine
from tuner.features.plan.memory import DryRun, MemoryLayout, MemoryPlanner
from tuner.features.plan.scenario import Scenario
from tuner.llamacpp.fixed_flags import foreign_cache_types
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Setup
from tuner.records.trials import HOST, Buffers
from tuner.sessions.lock import is_occupied

_TIMEOUT_SECONDS = 60
_MOST_RUNS = 3  # the corrected sizes may move a layer, which changes the compute buffer again
_MOST_TOTAL_CONTEXT = 1 << 23  # even a dry run keeps about 50 bytes for each token of context
_ROUNDING_MIB = 1.01  # the server reports whole MiB, rounded down


class DryRunner:
    """Adds dry runs to a MemoryPlanner. Without a Control to stop them by, it starts none."""

    def __init__(self, scenario: Scenario, control: Control | None) -> None:
        self._engine = scenario.real.engine
        self._control = None if is_occupied() else control  # a dry run takes VRAM, which would spoil a measurement
        self.failed = False

    def check_until_stable(self, planner: MemoryPlanner) -> None:
        """Checks the layout for the users and the context that were asked for, and again if that changes it."""
        for _ in range(_MOST_RUNS):
            if not self.check(planner, planner.lay_out()):
                break

    def check(self, planner: MemoryPlanner, layout: MemoryLayout) -> bool:
        """Makes a dry run of the layout if that is possible and new. Returns whether the planner got one."""
        if not self._control or self._control.stopped or self.failed:
            return False
        if any(run.setup.workload == layout.setup.workload and run.config == layout.config for run in planner.dry_runs):
            return False
        runnable = _on_real_devices(layout, self._engine)
        if not runnable:
            return False
        setup, config = runnable
        reported = _run(setup, config, self._control)
        if not reported:
            self.failed = True
            return False
        planner.dry_runs.append(_beside_formula(layout, setup, config, reported))
        return True


def _on_real_devices(layout: MemoryLayout, engine: EngineInfo) -> tuple[Setup, Config] | None:
    """Returns the layout as the real engine can run it, or None if that would say nothing about the planned devices."""
    setup, config = layout.setup, layout.config
    # The embedded engine has a version only if it starts, and it takes no flags but the knobs.
    can_run_embedded = engine.kind == "embedded" and engine.version and not setup.fixed.kept
    if not (engine.fits_itself or can_run_embedded) or setup.workload.total_ctx > _MOST_TOTAL_CONTEXT:
        return None
    if engine.devices != setup.engine.devices:
        is_one_card_for_another = len(engine.devices) == len(setup.engine.devices) == 1
        if setup.model.is_known and not foreign_cache_types(setup) and not is_one_card_for_another:
            return None
        config = replace(config, devices=None, split=None)
    return replace(setup, engine=engine, reserve_mib=(0,) * len(engine.devices)), config


def _run(setup: Setup, config: Config, control: Control) -> dict[str, Buffers]:
    """Returns the sizes that the engine reports, or none if it fails, is stopped or takes too long."""
    engine: Engine = ServerEngine(setup) if setup.engine.kind == "server" else EmbeddedEngine(setup)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with contextlib.closing(engine), Running(engine.dry_run(config)) as dry_run:
        try:
            for _ in dry_run:
                if control.stopped or time.monotonic() >= deadline:
                    return {}
        except EngineFailure:
            return {}
    return dry_run.result


def _beside_formula(layout: MemoryLayout, real: Setup, config: Config, reported: dict[str, Buffers]) -> DryRun:
    """Pairs the sizes from the real devices with the formula's, under the names of the planned devices."""
    calculated = MemoryPredictor(real).buffers(config)

    def best_known(calculated_mib: float, reported_mib: float) -> float:
        is_unreported = not reported_mib and real.engine.kind == "embedded"
        if is_unreported or abs(calculated_mib - reported_mib) < _ROUNDING_MIB:
            return calculated_mib
        return reported_mib

    has_same_devices = real.engine.devices == layout.setup.engine.devices
    has_one_gpu_at_most = len(calculated) <= 2  # the other one is the host
    if len(calculated) == len(layout.devices) and (has_same_devices or has_one_gpu_at_most):
        names = list(layout.devices)
    else:  # under names that match no planned device, only the overall error of the cache carries over
        names = [f"real {device}" for device in calculated]

    calculated_by_name, reported_by_name = {}, {}
    for name, (device, formula) in zip(names, calculated.items(), strict=True):
        report = reported.get(device, Buffers())
        if device == HOST:  # a dry run counts the table that a load leaves on disk
            report = replace(report, weights_mib=max(0, report.weights_mib - real.model.on_disk_bytes / MIB))
        calculated_by_name[name] = formula
        reported_by_name[name] = Buffers(
            best_known(formula.weights_mib, report.weights_mib),
            best_known(formula.cache_mib, report.cache_mib),
            best_known(formula.compute_mib, report.compute_mib),
        )
    return DryRun(layout.setup, layout.config, calculated_by_name, reported_by_name)
