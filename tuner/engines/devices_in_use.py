"""llama-server lists every GPU, but leaves an integrated one idle if there is a card. Only a load shows which."""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.control import Control
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.loopback import LoopbackServer
from tuner.engines.process import Child, Environment
from tuner.models.sample import sample_model
from tuner.records.engine_info import EngineInfo

_PATIENCE_SECONDS = 30


def without_idle_devices(
    engine: EngineInfo, control: Control | None = None, environment: Environment | None = None
) -> EngineInfo:
    if len(engine.devices) < 2:
        return engine
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with loading_the_sample(engine, environment) as child:
        while child.wait(0.05) is None and "buffer size" not in child.log and time.monotonic() < deadline:
            stop_if_asked(control)
    used = re.findall(r"using device (\S+)", child.log)
    return (
        replace(engine, devices=tuple(device for device in engine.devices if device.name in used)) if used else engine
    )


@contextlib.contextmanager
def loading_the_sample(engine: EngineInfo, environment: Environment | None = None) -> Iterator[Child]:
    logging = ["--fit", "off", "-lv", "4"] if engine.fits_itself else []
    with contextlib.closing(LoopbackServer()) as server:
        yield server.spawn([*engine.dialect.start, "-m", str(sample_model()), "-c", "256", *logging], environment)
