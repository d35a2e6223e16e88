"""The arguments of llama_cpp.Llama, as a Python file."""

from dataclasses import replace

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.exports import other_engines
from tuner.exports.tuned import Tuned, flags_of
from tuner.llamacpp.placement import NO_DEVICES, devices_of, gpu_slots, is_remote, place
from tuner.predict.memory.formula import Formula, Slots

_NUMBERS: other_engines.Table = {
    "--seed": ("seed", int),
    "--main-gpu": ("main_gpu", int),
    "--rope-freq-base": ("rope_freq_base", float),
    "--rope-freq-scale": ("rope_freq_scale", float),
    "--rope-scale": ("rope_freq_scale", lambda text: 1 / (float(text) or float("nan"))),
    "--yarn-orig-ctx": ("yarn_orig_ctx", int),
    "--yarn-ext-factor": ("yarn_ext_factor", float),
    "--yarn-attn-factor": ("yarn_attn_factor", float),
    "--yarn-beta-fast": ("yarn_beta_fast", float),
    "--yarn-beta-slow": ("yarn_beta_slow", float),
    "--repeat-last-n": ("last_n_tokens_size", int),
    "--split-mode": ("split_mode", ("none", "layer", "row").index),
    "--rope-scaling": ("rope_scaling_type", ("none", "linear", "yarn").index),
    "--pooling": ("pooling_type", ("none", "mean", "cls", "last", "rank").index),
}
_SWITCHES = {
    "--mlock": ("use_mlock", True),
    "--no-kv-offload": ("offload_kqv", False),
    "--no-op-offload": ("op_offload", False),
    "--swa-full": ("swa_full", True),
    "--embeddings": ("embedding", True),
    "--spm-infill": ("spm_infill", True),
}
_SAMPLERS = {
    "--temp": ("temperature", float),
    "--top-k": ("top_k", int),
    "--top-p": ("top_p", float),
    "--min-p": ("min_p", float),
    "--typical": ("typical_p", float),
    "--repeat-penalty": ("repeat_penalty", float),
    "--presence-penalty": ("presence_penalty", float),
    "--frequency-penalty": ("frequency_penalty", float),
    "--n-predict": ("max_tokens", int),
}
_GGML_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}


def write(tuned: Tuned) -> tuple[list[str], list[str]]:
    setup, config, values = tuned.setup, tuned.config, tuned.values
    placement, notes = _placement(tuned)
    batch, mode = config.batch or DEFAULT_BATCH, other_engines.load_mode(tuned)
    # Several of its defaults are not llama-server's, so they are spelt out.
    arguments: dict[str, object] = {
        "model_path": setup.model.path,
        "n_ctx": setup.workload.ctx,
        **placement,
        "n_batch": batch,
        "n_ubatch": min(batch, config.ubatch or DEFAULT_UBATCH),
        "n_threads": config.threads,
        "n_threads_batch": config.batch_threads or config.threads,
        "flash_attn": other_engines.flash_attention(tuned),
        "swa_full": False,
        "type_k": _GGML_TYPES.get(config.cache_type_k or ""),
        "type_v": _GGML_TYPES.get(config.cache_type_v or ""),
        "use_mmap": False if mode in ("none", "mlock") else None,
        "use_mlock": "mlock" in mode or None,
    }
    found, samplers = other_engines.numbers(tuned, _NUMBERS), other_engines.numbers(tuned, _SAMPLERS)
    arguments |= dict([*found.values(), *(_SWITCHES[flag] for flag in values if flag in _SWITCHES)])
    expressed = {
        *found,
        *samplers,
        *_SWITCHES,
        "--batch-size",
        "--threads-batch",
        "--device",
        "--tensor-split",
        "--rpc",
        "--cors-origins",  # Llama opens no port
    }
    expressed |= set() if mode == "dio" else {*other_engines.LOAD_FLAGS}
    if len(tuned.only(["--lora"])) == 1 and "," not in values["--lora"]:
        arguments["lora_path"] = values["--lora"]
        expressed.add("--lora")
    if setup.workload.users > 1:
        notes.append(f"-np {setup.workload.users}: Llama holds one conversation, so n_ctx is one user's.")
    notes += other_engines.left_out(tuned, expressed, "Llama")
    if tuned.has_key:
        notes.append("Your API key: Llama opens no port. If you build a server on it, give that a key.")

    steps = ["The speeds were not measured with these arguments. Build llama-cpp-python with the same back end."]
    if samplers:
        steps.append("Give the samplers with each request: llm.create_chat_completion(messages, **SAMPLING)")
    # Coming first, it keeps "coding:" in a model's name from being taken for the file's encoding.
    lines = ["# coding: utf-8", *tuned.heading(*steps, notes=notes)]
    if tuned.set_variables:  # back ends read them when the library loads
        lines += ["import os", "", f"os.environ.update({tuned.set_variables!r})", ""]
    lines += ["from llama_cpp import Llama", "", "llm = Llama("]
    lines += [*(f"    {name}={value!r}," for name, value in arguments.items() if value is not None), ")"]
    return [*lines, *[f"SAMPLING = {dict(samplers.values())!r}"] * bool(samplers)], notes


def _placement(tuned: Tuned) -> tuple[dict[str, object], list[str]]:
    config, devices, notes = tuned.config, tuned.setup.engine.devices, []
    if config.devices == NO_DEVICES:
        return {"n_gpu_layers": 0, "op_offload": False}, []
    local = [device for device in devices if not is_remote(device)]
    chosen = devices_of(devices, config)
    used = [device for device in local if device in chosen]
    shares = dict(zip(chosen, config.shares(), strict=False))
    if other_engines.moves_tensors(tuned) or len(used) < len(chosen):
        flags = flags_of(tuned.only([*other_engines.BY_TENSOR, "--rpc"])) or other_engines.placing_flags(tuned)
        cause, shares = f"{flags}: Llama places whole layers on this machine's GPUs.", {}
        config = replace(config, ngl=None, ncmoe=None, ncffn=None)
    else:
        cause = ""
        if used != chosen:
            notes.append("The order in -dev: Llama takes the GPUs in its own order, each with its tuned share.")
    split = [shares.get(device, 0) if shares else round(device.free_mib) * (device in used) for device in local]
    arguments: dict[str, object] = {"n_gpu_layers": -1 if config.ngl is None else config.ngl}
    if devices:
        names = ",".join(device.name for device in local) or NO_DEVICES
        there = replace(config, devices=names, split=",".join(map(str, split)) or None)
        layers = _layers_that_fit(tuned, there) if used else 0
        if cause or layers < gpu_slots(tuned.setup.model, config):
            cause = cause or "-ngl: Llama needs more VRAM, for the logits of a whole micro-batch."
            arguments["n_gpu_layers"] = layers
            notes.append(f"{cause} {layers} layers should fit (calculated, not measured). Expect it to be slower.")
    if used and (shares or used != local):  # a share of 0 is the only way to leave a GPU out
        arguments["tensor_split"] = split
    return arguments, notes


def _layers_that_fit(tuned: Tuned, config: Config) -> int:
    """In the VRAM that the result takes, and what it leaves beyond the reserve."""
    setup = tuned.setup
    model, devices, workload = setup.model, setup.engine.devices, setup.workload
    taken = Formula(model, devices, Slots(workload.ctx, workload.users), setup.fixed.overrides).buffers(tuned.config)
    room = {}
    for device, reserve in zip(devices, setup.reserve_mib, strict=True):
        mib = taken[device.name].total_mib
        room[device.name] = mib + max(0, tuned.free_mib.get(device.name, device.free_mib - mib) - reserve)
    formula = Formula(model, devices, Slots(workload.ctx))
    logits_mib = 4 * min(config.ubatch or DEFAULT_UBATCH, workload.ctx) * (model.vocabulary + model.embedding) / MIB

    def fits(config: Config) -> bool:
        buffers, output = formula.buffers(config), place(model, devices, config)[1]
        more = {output: max(0, logits_mib - buffers[output].compute_mib)}
        return all(buffers[name].total_mib + more.get(name, 0) <= mib for name, mib in room.items())

    return next((count for count in range(gpu_slots(model, config), 0, -1) if fits(replace(config, ngl=count))), 0)
