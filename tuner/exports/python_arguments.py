"""The arguments of llama_cpp.Llama, as a Python file."""

import math
from dataclasses import dataclass, field, replace

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.exports import other_engines
from tuner.exports.tuned import ConfigFile, Tuned, flags_of
from tuner.llamacpp.flag_table import look_up
from tuner.llamacpp.placement import NO_DEVICES, devices_of, gpu_slots, is_remote, place
from tuner.predict.memory.formula import Formula, Slots
from tuner.records.engine_info import Device

# These come first, in this order, and any other arguments follow.
_LEADING_ARGUMENTS = (
    "model_path", "n_ctx", "n_gpu_layers", "tensor_split", "n_batch", "n_ubatch", "n_threads", "n_threads_batch",
    "flash_attn", "swa_full",
)  # fmt: skip
# The placement stands for the first three. The last has no use, since Llama opens no port.
_IMPLIED_FLAGS = {"--device", "--tensor-split", "--rpc", "--cors-origins"}
_ALL_LAYERS = -1
_BYTES_PER_LOGIT = 4


@dataclass
class _Placement:
    """Where Llama puts the layers, and a note for each way in which that differs from the tuned placement."""

    gpu_layers: int
    split: list[float] | None = None
    notes: list[str] = field(default_factory=list)


def write(tuned: Tuned) -> ConfigFile:
    placement = _placement(tuned)
    arguments, expressed = _arguments(tuned, placement)
    samplers = other_engines.translate_flags(tuned, lambda flag: flag.python_sampler)

    notes = list(placement.notes)
    users = tuned.setup.workload.users
    if users > 1:
        notes.append(f"-np {users}: Llama holds one conversation, so n_ctx is one user's.")
    notes += other_engines.left_out(tuned, expressed | samplers.flags | _IMPLIED_FLAGS, "Llama")
    if tuned.has_key:
        notes.append("Your API key: Llama opens no port. If you build a server on it, give that a key.")

    steps = ["The speeds were not measured with these arguments. Build llama-cpp-python with the same back end."]
    if samplers.parameters:
        steps.append("Give the samplers with each request: llm.create_chat_completion(messages, **SAMPLING)")
    # The first line keeps Python from taking "coding:" in a model's name for the file's encoding.
    lines = ["# coding: utf-8", *tuned.heading(steps, notes)]
    if tuned.set_variables:  # back ends read them when the library loads
        lines += ["import os", "", f"os.environ.update({tuned.set_variables!r})", ""]
    lines += ["from llama_cpp import Llama", "", "llm = Llama("]
    lines += [f"    {name}={value!r}," for name, value in arguments.items() if value is not None]
    lines.append(")")
    if samplers.parameters:
        lines.append(f"SAMPLING = {samplers.parameters!r}")
    return ConfigFile(lines, notes)


def _arguments(tuned: Tuned, placement: _Placement) -> tuple[dict[str, object], set[str]]:
    """Returns Llama's arguments, of which those that are None are not to be given, and the flags that they express."""
    # Several of Llama's defaults are not llama-server's, so they are spelt out.
    config = other_engines.explicit_config(tuned)
    batch = config.batch or DEFAULT_BATCH
    config = replace(
        config,
        ngl=placement.gpu_layers,
        batch=batch,
        ubatch=min(batch, config.ubatch or DEFAULT_UBATCH),
        batch_threads=config.batch_threads or config.threads,
    )
    knobs = other_engines.translate_knobs(config, "python")
    others = other_engines.translate_flags(tuned, lambda flag: flag.python)

    arguments: dict[str, object] = dict.fromkeys(_LEADING_ARGUMENTS)
    arguments["model_path"] = tuned.setup.model.path
    arguments["n_ctx"] = tuned.setup.workload.ctx
    arguments["tensor_split"] = placement.split
    arguments["swa_full"] = False
    arguments |= knobs.parameters
    if config.load_mode in ("mlock", "mmap+mlock"):
        arguments["use_mlock"] = True
    arguments |= others.parameters
    if config.devices == NO_DEVICES:
        arguments["op_offload"] = False

    expressed = knobs.flags | others.flags
    # Llama has only the reciprocal of --rope-scale.
    rope_scale = other_engines.number_for(look_up("--rope-scale"), tuned.values.get("--rope-scale", ""))
    if rope_scale and math.isfinite(1 / rope_scale):
        arguments["rope_freq_scale"] = 1 / rope_scale
        expressed.add("--rope-scale")
    # Llama takes only one adapter.
    if len(tuned.only(["--lora"])) == 1 and "," not in tuned.values["--lora"]:
        arguments["lora_path"] = tuned.values["--lora"]
        expressed.add("--lora")
    return arguments, expressed


def _placement(tuned: Tuned) -> _Placement:
    """Returns the nearest that Llama comes to the tuned placement. It has whole layers, on local GPUs only."""
    config, devices = tuned.config, tuned.setup.engine.devices
    if config.devices == NO_DEVICES:
        return _Placement(gpu_layers=0)
    local = [device for device in devices if not is_remote(device)]
    chosen = devices_of(devices, config)
    used = [device for device in local if device in chosen]
    shares = dict(zip(chosen, config.shares(), strict=False))
    notes = []

    why_other_layers = ""
    if other_engines.moves_tensors(tuned) or len(used) < len(chosen):
        flags = flags_of(tuned.only([*other_engines.TENSOR_FLAGS, "--rpc"])) or other_engines.placing_flags(tuned)
        why_other_layers = f"{flags}: Llama places whole layers on this machine's GPUs."
        shares = {}
        config = replace(config, ngl=None, ncmoe=None, ncffn=None)
    elif used != chosen:
        notes.append("The order in -dev: Llama takes the GPUs in its own order, each with its tuned share.")

    # Without tuned shares, llama.cpp splits by free memory. A share of 0 is the only way to leave a GPU out.
    has_own_split = bool(shares) or used != local
    if not shares:
        shares = {device: round(device.free_mib) for device in used}
    split = [shares.get(device, 0) for device in local]

    gpu_layers = _ALL_LAYERS if config.ngl is None else config.ngl
    if devices:
        fitting = _layers_that_fit(tuned, _on_devices(config, local, split)) if used else 0
        if not why_other_layers and fitting < gpu_slots(tuned.setup.model, config):
            why_other_layers = "-ngl: Llama needs more VRAM, for the logits of a whole micro-batch."
        if why_other_layers:
            gpu_layers = fitting
            notes.append(
                f"{why_other_layers} {fitting} layers should fit (calculated, not measured). Expect it to be slower."
            )
    return _Placement(gpu_layers, split if used and has_own_split else None, notes)


def _on_devices(config: Config, devices: list[Device], split: list[float]) -> Config:
    return replace(config, devices=",".join(device.name for device in devices), split=",".join(map(str, split)))


def _layers_that_fit(tuned: Tuned, config: Config) -> int:
    """Returns the most layers, up to those of `config`, for which Llama has room."""
    setup = tuned.setup
    model, devices, ctx = setup.model, setup.engine.devices, setup.workload.ctx
    room_mib = _room_mib(tuned)
    formula = Formula(model, devices, Slots(ctx))
    pass_tokens = min(config.ubatch or DEFAULT_UBATCH, ctx)
    logits_mib = _BYTES_PER_LOGIT * pass_tokens * (model.vocabulary + model.embedding) / MIB

    for layers in range(gpu_slots(model, config), 0, -1):
        candidate = replace(config, ngl=layers)
        buffers = formula.buffers(candidate)
        needed_mib = {name: sizes.total_mib for name, sizes in buffers.items()}
        # The compute buffer of the output's device grows to hold the logits of a whole micro-batch.
        _, output_device = place(model, devices, candidate)
        needed_mib[output_device] += max(0, logits_mib - buffers[output_device].compute_mib)
        if all(needed_mib[name] <= mib for name, mib in room_mib.items()):
            return layers
    return 0


def _room_mib(tuned: Tuned) -> dict[str, float]:
    """Returns, by device, the VRAM that the tuned command takes plus what it leaves free beyond the reserve."""
    setup = tuned.setup
    slots = Slots(setup.workload.ctx, setup.workload.users)
    buffers = Formula(setup.model, setup.engine.devices, slots, setup.fixed.overrides).buffers(tuned.config)
    room_mib = {}
    for device, reserve_mib in zip(setup.engine.devices, setup.reserve_mib, strict=True):
        taken_mib = buffers[device.name].total_mib
        free_mib = tuned.free_mib.get(device.name, device.free_mib - taken_mib)
        room_mib[device.name] = taken_mib + max(0, free_mib - reserve_mib)
    return room_mib
