"""What only a load tells of llama-server's devices: which it leaves idle, as it does an integrated GPU beside a card,
and which card each one is.
"""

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


def with_devices_as_loaded(
    engine: EngineInfo, control: Control | None = None, environment: Environment | None = None
) -> EngineInfo:
    """Return the engine with the devices that it uses for the sample model, or as it is if it does not say."""
    deadline = time.monotonic() + _LOAD_TIMEOUT_SECONDS
    with loading_the_sample(engine, environment) as child:
        while child.wait(POLL_SECONDS / 2) is None and time.monotonic() < deadline:
            if llama_log.parse(child.log).has_placed_weights:  # It names its devices before that.
                break
            stop_if_asked(control)
    log = llama_log.parse(child.log)
    if not log.devices_in_use:
        return engine
    used = [device for device in engine.devices if device.name in log.devices_in_use]
    return replace(engine, devices=tuple(replace(device, pci=log.load_report.pci.get(device.name)) for device in used))


@contextlib.contextmanager
def loading_the_sample(engine: EngineInfo, environment: Environment | None = None) -> Iterator[Child]:
    """Give a llama-server that has begun to load the sample model, and end it after the block."""
    argv = [*engine.dialect.start, "-m", str(sample_model()), "-c", "256"]
    if engine.fits_itself:  # Such builds name their devices only from this log level on.
        argv += ["--fit", "off", "-lv", "4"]
    with contextlib.closing(LoopbackServer()) as server:
        yield server.spawn(argv, environment)
