"""Everything that is settled before the first trial."""

from dataclasses import dataclass, field

from tuner.commands.knobs import Config
from tuner.engines.info import EngineInfo
from tuner.hardware.machine import Machine
from tuner.models.model import Model
from tuner.options import Options
from tuner.workload import Workload


@dataclass(frozen=True)
class Survey:
    machine: Machine
    engine: EngineInfo
    warnings: tuple[str, ...] = ()  # each with its remedy


@dataclass(frozen=True)
class FixedFlags:
    pinned: Config = Config()  # noqa: RUF009 (frozen)
    kept: tuple[str, ...] = ()  # apply in trials and in the export
    export_only: tuple[str, ...] = ()  # would make a trial listen, write or start something
    least_ubatch: int = 0  # an image, or an input to embed or rank, must fit one micro-batch
    overrides: tuple[str, ...] = ()  # the -ot rules in order, each "pattern=buffer"
    companions_mib: float = 0.0  # estimated memory of the projector and the draft model
    # Whatever starts the exported command must see to these two.
    environment: dict[str, str] = field(default_factory=dict)  # variables to set; an empty value unsets one
    secrets: tuple[str, ...] = ()  # variables that hold a key or token; without them the server must not start
    translations: tuple[str, ...] = ()  # a sentence for each flag that was rewritten for this llama-server


@dataclass(frozen=True)
class Yours:
    """The user's own command, as a trial runs it."""

    config: Config  # what it sets of the knobs; Config() if it comes to the same as the defaults
    flags: tuple[str, ...]  # all after the model and the context, in the user's order


@dataclass(frozen=True)
class Setup:
    options: Options
    model: Model
    machine: Machine
    engine: EngineInfo
    workload: Workload
    fixed: FixedFlags
    reserve_mib: tuple[int, ...]  # for each of engine.devices
    warnings: tuple[str, ...] = ()
    yours: Yours | None = None
