"""llama-server lists every GPU, but leaves an integrated one idle if there is a card. Only a load shows which."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.control import Control
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.loopback import LoopbackServer
from tuner.engines.process import Child, Environment
from tuner.engines.protocol import POLL_SECONDS
from tuner.llamacpp import log as llama_log
from tuner.models.sample import sample_model
from tuner.records.engine_info import EngineInfo

_LOAD_TIMEOUT_SECONDS = 30


def without_idle_devices(
    engine: EngineInfo, control: Control | None = None, environment: Environment | None = None
) -> EngineInfo:
    """Return the engine with only the devices that it uses for the sample model, or with all if it does not say."""
    if len(engine.devices) < 2:
        return engine
    deadline = time.monotonic() + _LOAD_TIMEOUT_SECONDS
    with loading_the_sample(engine, environment) as child:
        while child.wait(POLL_SECONDS / 2) is None and time.monotonic() < deadline:
            if llama_log.parse(child.log).has_placed_weights:  # It names its devices before that.
                break
            stop_if_asked(control)
    used_names = llama_log.parse(child.log).devices_in_use
    if not used_names:
        return engine
    return replace(engine, devices=tuple(device for device in engine.devices if device.name in used_names))


@contextlib.contextmanager
def loading_the_sample(engine: EngineInfo, environment: Environment | None = None) -> Iterator[Child]:
    """Give a llama-server that has begun to load the sample model, and end it after the block."""
    argv = [*engine.dialect.start, "-m", str(sample_model()), "-c", "256"]
    if engine.fits_itself:  # Such builds name their devices only from this log level on.
        argv += ["--fit", "off", "-lv", "4"]
    with contextlib.closing(LoopbackServer()) as server:
        yield server.spawn(argv, environment)
