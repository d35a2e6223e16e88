"""Everything that is settled before the first trial."""

from dataclasses import dataclass, field

from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.core.workload import Workload
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine
from tuner.models.model import Model
from tuner.records.engine_info import EngineInfo

_LEAST_APU_MIB = 8192  # firmware sets this much aside only for an integrated GPU that is meant for heavy work


@dataclass(frozen=True)
class Survey:
    machine: Machine
    engine: EngineInfo
    warnings: tuple[str, ...] = ()  # each with its remedy

    @property
    def unseen_card(self) -> Gpu | None:
        """A GPU that is worth using, if the engine sees none. A mere integrated display adapter is not one."""
        if self.engine.devices:
            return None
        cards = (gpu for gpu in self.machine.gpus if not gpu.unified or gpu.set_aside_mib >= _LEAST_APU_MIB)
        return next(cards, None)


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
    safeguards: tuple[str, ...] = ()  # flags that the export gains, to keep web pages away from a local server
    untested: tuple[str, ...] = ()  # flags of the export that could change speed or memory, and that no trial had


@dataclass(frozen=True)
class UserBaseline:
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
    yours: UserBaseline | None = None
    # What config.ini gives every llama-server. None in older sessions, which also lack the shell's variables.
    config_flags: tuple[str, ...] | None = None
