"""Whether a model fits, and where it would go, calculated from its header before anything loads."""

import math
from dataclasses import dataclass, replace

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.units import MIB, size_text
from tuner.llamacpp.fixed_flags import exported_options
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.placement import is_remote
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.setup import Setup
from tuner.records.trials import HOST, Buffers
from tuner.search.space import Space

_COMPANIONS = {"--mmproj": "projector", "--model-draft": "draft model"}


@dataclass(frozen=True)
class DeviceUse:
    name: str
    total_mib: float
    others_mib: float
    buffers: Buffers
    reserve_mib: float
    scratch_mib: float = 0.0  # what kernels, a projector or a draft model take beyond the buffers
    host_caches_mib: float = 0.0  # they grow to this in use, but flags can limit them, so they need not fit
    companions_mib: float = 0.0  # the part of the scratch that is a projector's or a draft model's
    companions: str = ""  # which of the two, in words

    @property
    def needed_mib(self) -> float:
        return self.buffers.total_mib + self.scratch_mib

    @property
    def room_mib(self) -> float:
        return max(0.0, self.total_mib - self.others_mib - self.reserve_mib)

    @property
    def missing_mib(self) -> float:
        return max(0.0, self.needed_mib - self.room_mib)


@dataclass(frozen=True)
class Preview:
    devices: tuple[DeviceUse, ...]  # the GPUs, then RAM
    verdict: str
    is_tight: bool  # it loads, but not beside the programs that are running now


def preview(setup: Setup) -> Preview:
    """For the plainest setting that fits. Raises InputError, with the remedy, if none does."""
    memory = MemoryPredictor(setup)
    space = Space(setup, memory)
    if not (fitting := space.edges()):
        space.require_room()

    def unusualness(config: Config) -> tuple[float, ...]:
        octaves = abs(math.log2((config.ubatch or DEFAULT_UBATCH) / DEFAULT_UBATCH))
        extras = sum(value is not None for value in (config.flash_attn, config.load_mode, config.cache_type_k))
        return extras, octaves, memory.buffers(config)[HOST].weights_mib

    config = min(fitting, key=unusualness)
    *gpus, ram = device_uses(setup, memory, config).values()
    verdict = _where(setup, config, gpus, ram)
    is_tight = ram.needed_mib > setup.machine.ram_available_mib
    if is_tight:
        verdict += " That is more RAM than is free now: close other programs, or it may read from the disk."
    return Preview((*gpus, ram), verdict, is_tight)


def device_uses(setup: Setup, memory: MemoryPredictor, config: Config) -> dict[str, DeviceUse]:
    """The GPUs, then RAM. A projector or a draft model goes to the first GPU of this machine, or else to RAM."""
    buffers, free, machine = memory.buffers(config), memory.free_mib(config), setup.machine
    uses = {}
    for gpu, reserve in zip(setup.engine.devices, setup.reserve_mib, strict=True):
        sizes, others = buffers[gpu.name], gpu.total_mib - gpu.free_mib
        scratch = gpu.free_mib - sizes.total_mib - free[gpu.name] if gpu.name in free else 0
        uses[gpu.name] = DeviceUse(gpu.description, gpu.total_mib, others, sizes, reserve, scratch)
    uses[HOST] = DeviceUse("RAM", machine.ram_mib, machine.ram_mib - machine.ram_available_mib, buffers[HOST], 0)
    if mib := setup.fixed.companions_mib:
        home = next((gpu.name for gpu in setup.engine.devices if gpu.name in free and not is_remote(gpu)), HOST)
        scratch = max(mib, uses[home].scratch_mib)
        uses[home] = replace(uses[home], scratch_mib=scratch, companions_mib=mib, companions=_companions(setup))
    return uses


def _companions(setup: Setup) -> str:
    given = last_values(exported_options(setup))
    return " and ".join(name for flag, name in _COMPANIONS.items() if flag in given) or "projector or draft model"


def _where(setup: Setup, config: Config, gpus: list[DeviceUse], ram: DeviceUse) -> str:
    on_gpus = sum(gpu.buffers.weights_mib for gpu in gpus)
    if not on_gpus:
        return f"Fits in RAM, taking about {size_text(ram.needed_mib)}, and runs on the CPU."
    cards = "GPU" if len(gpus) == 1 else "GPUs"
    left_in_ram = ram.buffers.weights_mib - setup.model.input_bytes / MIB
    if left_in_ram < 1:
        return f"Fits entirely on the {cards}. The defaults are often close to the best here."
    kind = "experts" if config.ncmoe else "weights"
    return (
        f"Fits, with about {size_text(left_in_ram)} of {kind} in RAM and the rest on the {cards}. "
        "Tuning finds the best split."
    )
