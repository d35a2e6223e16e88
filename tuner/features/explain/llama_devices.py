"""Checks on which devices got the model: no GPU, too few layers on it, the wrong one, or one more than its share."""

import re
from dataclasses import dataclass

from tuner.features.explain import ollama_log
from tuner.features.explain.pasted_log import quote_of
from tuner.features.explain.starts import Evidence, Fact, Start
from tuner.hardware.names import sounds_integrated
from tuner.records.trials import HOST, Buffers

_NAME = r"[^\n]{1,120}?"
_DEVICE_NAME = re.compile(r"([A-Za-z]+)(\d{1,3})")
_INTEGRATED_GFX = re.compile(r"gfx(90[29c]|103[3567]|1103|115\d)")
_FAST_INTEGRATED = re.compile(r"gfx1151|80[456]0S")  # people add these to a card on purpose, for their memory
_VISIBLE_VARIABLES = {
    "ROCm": "HIP_VISIBLE_DEVICES",
    "Vulkan": "GGML_VK_VISIBLE_DEVICES",
    "SYCL": "ZE_AFFINITY_MASK",
    "CUDA": "CUDA_VISIBLE_DEVICES",
}
_GFX_OVERRIDES = {"gfx103": "10.3.0", "gfx110": "11.0.0", "gfx115": "11.0.0", "gfx90c": "9.0.0"}
_OLDEST_IN_CUDA_13 = 75
_FIRST_OF_CUDA_12_8 = 100
_OVERRIDING_FLAGS = {"--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn", "--override-tensor"}
_LEAST_SPARE_MIB = 2048  # less than this on another GPU is not worth moving layers for
_CLEAR_EXCESS = 1.1
_NEARLY_FULL = 0.75
_MOSTLY_EMPTY = 0.4
_MOST_GPUS = 64
_CRASH = ("Segmentation fault", "core dumped", "ROCm error", "rocBLAS error", "SEGV", "ErrorDeviceLost")


@dataclass(frozen=True)
class _Gpu:
    name: str
    line: str  # the one that describes it
    is_integrated: bool


def gpu_use(start: Start) -> Evidence | None:
    """Says why no weights are on a GPU."""
    log = start.llama
    if any(sizes.weights_mib for sizes in start.gpu_buffers.values()):
        return None
    support = log.gpu_support
    asked_layers = _asked_gpu_layers(start)
    is_on_cpu = log.is_all_on_host or _lists_only_the_cpu(start)
    sees_gpu = support.found_gpu or log.free_mib or log.buffers.keys() - {HOST}
    is_past_device_search = log.host_weights_mib or support.has_listed_devices
    on_cpu = (r"CPU\w{0,8} (?:model )?buffer size", "assigned to device CPU", r"CPU : \w", "BLAS = 0")

    words: dict[str, Fact]
    if start.program.name == "ollama":
        words = {"has_no_back_end": bool(asked_layers and is_on_cpu)}
        quote = start.line_with("failed to initialize (?:CUDA|ROCm)", *on_cpu)
    elif sees_gpu:
        # The log may end before the weights were placed.
        words = {"has_no_layers": start.setting("ngl") == 0 or log.is_all_on_host}
        quote = start.line_with("offloaded 0/", *on_cpu)
    elif support.found_no_gpu or (support.backend and is_past_device_search):
        reason = f" ({support.init_error})" if support.init_error else ""
        words = {"found_no_gpu": True, "backend": support.backend or "a GPU", "reason": reason}
        quote = start.line_with("failed to initialize", "No devices found", r"found 0 \w", *on_cpu)
    elif support.warns_of_no_gpu or (asked_layers and is_on_cpu):
        words = {"has_no_back_end": True}
        quote = start.line_with("no usable GPU found", "not compiled with GPU", *on_cpu)
    else:
        is_worth_saying = support.claims_offload or start.program.name == "python"
        words = {"is_on_cpu": is_on_cpu and is_worth_saying, "claims_offload": support.claims_offload}
        quote = start.line_with(*on_cpu)
    return Evidence(quote, measured={"weights_on_cpu_mib": log.host_weights_mib or None}, words=words)


def _asked_gpu_layers(start: Start) -> int | None:
    log = start.log
    if start.program.name == "ollama":
        planned = log.integer(r"layers\.offload=<int>", r"GPULayers:<int>\[", "--n-gpu-layers <int>")
        return planned if ollama_log.has_gpu(log) else None
    if start.program.name == "python":
        return log.integer(r"""n[_-]gpu[_-]layers["']?(?: ?[=:] ?| )-?<int>""") or start.setting("ngl")
    return start.setting("ngl")


def _lists_only_the_cpu(start: Start) -> bool:
    """Whether the build's list of its back ends and features, in new or old form, has no GPU in it."""
    return start.program.name == "python" and start.log.has(r"(?:^|\n)CPU : \w", r"\| BLAS = 0 \|")


def partial_offload(start: Start) -> Evidence | None:
    """Finds a model that Ollama or LM Studio shared between the GPU and the CPU."""
    placement = ollama_log.read_placement(start.log)
    gpu_layers, layers = placement.gpu_layers, placement.layers
    context = start.setting("ctx")
    capped = start.log.find(r"was adjusted from '\w{1,9}' to '<int>'")
    has_gpu = gpu_layers or ollama_log.has_gpu(start.log)

    if gpu_layers is not None and layers and gpu_layers < layers and has_gpu:
        quote = start.line_with(r"offloaded \d{1,9}/", r"layers\.(?:offload|real)=", "GPULayers:")
    elif capped and not layers:
        quote, gpu_layers = quote_of(capped), int(capped[1])
    elif row := ollama_log.read_split_model(start.log):
        figures = {"cpu_percent": row.cpu_percent, "needed_mib": row.size_mib, "context_tokens": row.context_tokens}
        return Evidence(start.line_with("% CPU/GPU"), measured=figures)
    else:
        return None

    weights_mib, free_mib = placement.weights_mib, placement.free_mib
    parallel = start.setting("parallel") or 1
    return Evidence(
        quote,
        measured={
            "gpu_layers": gpu_layers,
            "layers": layers,
            "needed_mib": placement.needed_mib,
            "free_mib": free_mib,
            "cache_mib": placement.cache_mib,
            "context_tokens": context,
        },
        words={
            "is_by_hand": placement.requested_layers == gpu_layers,
            "weights_are_too_large": bool(weights_mib and free_mib and weights_mib > free_mib),
            "parallel": parallel if parallel > 1 and context and start.program.name == "ollama" else None,
        },
    )


def integrated_gpu(start: Start) -> Evidence | None:
    """Finds an integrated GPU that is given weights although there is a graphics card."""
    gpus = _listed_gpus(start)
    cards = [device for device, gpu in gpus.items() if not gpu.is_integrated]
    weights = {device: sizes.weights_mib for device, sizes in start.gpu_buffers.items()}
    if any(weights.values()):
        in_use = [device for device, mib in weights.items() if mib]
    else:
        # Old builds use every device without saying so, and may crash on this one before they log any buffer.
        in_use = start.llama.devices_in_use or (list(gpus) if start.log.has(*_CRASH) else [])
    integrated = next((device for device in in_use if device in gpus and gpus[device].is_integrated), None)
    if not integrated or not cards:
        return None

    needed_mib = sum(sizes.total_mib for sizes in start.gpu_buffers.values())
    fits_card = 0 < needed_mib < start.llama.free_mib.get(cards[0], 0)
    if _FAST_INTEGRATED.search(gpus[integrated].line) and not fits_card:
        return None
    backend = _DEVICE_NAME.sub(r"\1", integrated)
    numbers = [card.removeprefix(backend) for card in cards if card.startswith(backend)]
    share = 100 * weights[integrated] / sum(weights.values()) if weights.get(integrated) else None
    return Evidence(
        start.line_with(rf"{integrated} model buffer size", rf"using device {integrated}\b") or gpus[integrated].line,
        measured={"weights_on_integrated_mib": weights.get(integrated)},
        calculated={"share_percent": share},
        words={
            "integrated": integrated,
            "integrated_name": gpus[integrated].name,
            "card_name": gpus[cards[0]].name,
            "fits_card": fits_card,
            "cards": ",".join(cards),
            "card_numbers": ",".join(numbers) or '""',
            "visible_variable": _VISIBLE_VARIABLES.get(backend, "its back end's VISIBLE_DEVICES variable"),
        },
    )


def _listed_gpus(start: Start) -> dict[str, _Gpu]:
    """Returns the GPUs by device. What a back end says of one outranks a guess from its name."""
    gpus = {}
    by_name = (
        rf"- (\w{{1,12}}\d) ?: ({_NAME}) \(\d{{1,9}} MiB, ",
        rf"using device (\w{{1,12}}\d) \(({_NAME})\)(?: \([^\n()]{{1,30}}\))? - \d",
    )
    for pattern in by_name:
        for match in start.matches(pattern)[:_MOST_GPUS]:
            gpus[match[1]] = _Gpu(match[2], quote_of(match), sounds_integrated(match[2]))
    for match in start.matches(rf'name=(\w{{1,12}}\d) description="({_NAME})"[^\n]{{0,200}}type=(\w)')[:_MOST_GPUS]:
        gpus[match[1]] = _Gpu(match[2], quote_of(match), match[3] == "i")  # Ollama's type is iGPU or discrete
    for match in start.matches(rf"Device <int>: ({_NAME}), (gfx\w{{3,5}})")[:_MOST_GPUS]:
        gpus[f"ROCm{match[1]}"] = _Gpu(match[2], quote_of(match), bool(_INTEGRATED_GFX.fullmatch(match[3])))
    for match in start.matches(rf"(?:ggml_vulkan: |Vulkan)<int>(?: =|:) ({_NAME}) \| uma: (\d)")[:_MOST_GPUS]:
        gpus[f"Vulkan{match[1]}"] = _Gpu(match[2], quote_of(match), match[3] == "1")
    return gpus


def uneven_gpus(start: Start) -> Evidence | None:
    """Finds one GPU that is full, or ran out of memory, while another has room."""
    free = start.llama.free_mib
    failure = start.llama.out_of_memory
    held = {device: start.buffers.get(device, Buffers()).total_mib for device in free}
    has_overrides = bool(_OVERRIDING_FLAGS & start.flags.keys()) or start.log.has(
        "tensor_buft_overrides already", "buffer type overridden", "tensor overrides to CPU"
    )
    if not failure or failure.has_recovered:
        return _lopsided_load(start, held) if has_overrides else None

    full = failure.device or ""
    devices = list(free) or ([] if "--device" in start.flags else _devices_up_to(full))
    if full not in devices or len(devices) < 2:
        return None
    asked_mib = held.get(full, 0) + (failure.refused_mib or 0)
    spare_mib = None
    if any(held.values()):
        roomy = max((device for device in devices if device != full), key=lambda device: free[device] - held[device])
        spare_mib = free[roomy] - held[roomy]
        # The other GPU may still have to make a cache or a compute buffer like the one that was refused here.
        has_room_for_both = spare_mib >= 2 * max(_LEAST_SPARE_MIB, failure.refused_mib or 0)
        is_mostly_empty = held[roomy] < _MOSTLY_EMPTY * free[roomy]
        if not (has_room_for_both or (is_mostly_empty and (has_overrides or failure.allocation == "weights"))):
            return None
    else:
        # Weights are shared out by free memory and allocated in order. If they were even, the first would have failed.
        roomy = devices[0]
        is_far_over = full in free and asked_mib > _CLEAR_EXCESS * free[full]
        if full == roomy or not (has_overrides or is_far_over):
            return None
        has_overrides = has_overrides or bool(start.llama.model.experts and "--tensor-split" not in start.flags)
    return Evidence(
        start.line_with_text(failure.line),
        measured={"asked_mib": asked_mib or None, "free_mib": free.get(full)},
        calculated={"spare_mib": spare_mib},
        words={"full": full, "roomy": roomy, "has_failed": True, "has_overrides": has_overrides},
    )


def _devices_up_to(device: str) -> list[str]:
    """A quiet log lists no GPUs, but where there is a CUDA1 there is a CUDA0."""
    name = _DEVICE_NAME.fullmatch(device)
    return [f"{name[1]}{index}" for index in range(int(name[2]) + 1)] if name else []


def _lopsided_load(start: Start, held: dict[str, float]) -> Evidence | None:
    free = start.llama.free_mib
    shares = {device: mib / free[device] for device, mib in held.items() if mib and free[device]}
    if len(shares) < 2 or start.llama.host_weights_mib < _LEAST_SPARE_MIB:
        return None
    roomy, *_, full = sorted(shares, key=lambda device: shares[device])
    spare_mib = free[roomy] - held[roomy]
    if shares[full] < _NEARLY_FULL or shares[roomy] > _MOSTLY_EMPTY or spare_mib < _LEAST_SPARE_MIB:
        return None
    return Evidence(
        start.line_with(rf"{roomy} model buffer size"),
        measured={"asked_mib": held[full], "free_mib": free[full]},
        calculated={"spare_mib": spare_mib},
        words={"full": full, "roomy": roomy, "has_overrides": True},
    )


def unsupported_gpu(start: Start) -> Evidence:
    """Names the architecture that a build lacks. Of several GPUs, it takes the one that failed."""
    log = start.log
    listed = log.word(r"ARCHS ?= ?([\d,]{2,100})", r"was compiled for: ([\d,]{2,100})") or ""
    built_for = [int(arch) // 10 for arch in listed.split(",") if arch]
    failed = log.word("current device: <int>")
    gfx = log.word(
        r"(?:GPU arch ?:|gpu_type=|gfx_target=) ?(gfx\w{3,5})",
        rf"Device {failed}: {_NAME}, (gfx\w{{3,5}})",
        r", (gfx\w{3,5})",
    )
    words: dict[str, Fact] = {"built_for": ", ".join(_capability(arch) for arch in built_for) or None}
    if gfx:
        override = next((version for family, version in _GFX_OVERRIDES.items() if gfx.startswith(family)), None)
        return Evidence("", words={"gfx": gfx, "gfx_override": override, "is_known": True})

    cards = list(log.find_all(rf"Device <int>: ({_NAME}), compute capability (\d{{1,2}})[.,](\d)"))
    suspects = [card for card in cards if card[1] == failed]
    suspects += [card for card in cards if int(card[3] + card[4]) not in built_for]
    card = next(iter(suspects + cards), None)
    if log.has(r"found \d{1,3} ROCm"):  # old builds give an AMD card a compute capability too
        return Evidence("")
    named_arch = log.integer(r"compatible with CUDA arch <int>0\b", "CUDA capability sm_<int>")
    arch = int(card[3] + card[4]) if card else named_arch
    if arch:
        words |= {"gpu": card[2] if card else None, "capability": _capability(arch), "cuda_arch": str(arch)}
        words |= {"is_known": True, "is_old": arch < _OLDEST_IN_CUDA_13, "is_new": arch >= _FIRST_OF_CUDA_12_8}
    return Evidence("", words=words)


def _capability(arch: int) -> str:
    return f"{arch // 10}.{arch % 10}"
