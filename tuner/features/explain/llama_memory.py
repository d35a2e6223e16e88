"""Findings on where llama.cpp put the model, and on what went wrong as it loaded."""

from tuner.core.units import size_text
from tuner.features.explain.findings import Chart, Finding, Series
from tuner.llamacpp.log import LlamaLog
from tuner.llamacpp.log.failures import Allocation, FitObstacle, OutOfMemory
from tuner.records.trials import HOST, Buffers

_ALLOCATION_NAMES: dict[Allocation, str] = {
    "compute": "the compute buffer",
    "cache": "the cache",
    "weights": "the weights",
}
_REMEDIES: dict[Allocation | None, str] = {
    "compute": "Lower -ub or -c, turn flash attention on",
    "cache": "Lower -c, add -ctk q8_0 -ctv q8_0",
    "weights": "Take a smaller quantisation",
    None: "Lower -ub or -c",
}
_FEWER_LAYERS = "keep more weights on the CPU (a lower -ngl, or --n-cpu-moe for a mixture of experts)"
_FIT_REASONS: dict[FitObstacle, str] = {
    "ngl": "-ngl was set",
    "tensor_overrides": "-ot, --cpu-moe or --n-cpu-moe was set",
    "tensor_split": "-ts was set",
    "split_mode": "it cannot work with this --split-mode",
    "ram": "the model does not fit the RAM even with a smaller context",
}
_PLACEMENT_FLAGS: tuple[FitObstacle, ...] = ("ngl", "tensor_overrides", "tensor_split")
_NO_BACK_END = (
    "this is a CPU build, or its GPU library did not load: a CUDA build needs the cudart files beside it. "
    "`gguf-tuner fetch` gets a build that suits the machine."
)


def out_of_memory(log: LlamaLog) -> Finding | None:
    failure = log.out_of_memory
    if not failure:
        return None
    device = failure.device or "the GPU"
    refused_mib = failure.refused_mib
    free_mib = log.free_mib.get(device)
    held_mib = log.buffers.get(device, Buffers()).total_mib
    short_mib = None
    if refused_mib and free_mib and held_mib + refused_mib > free_mib:
        short_mib = held_mib + refused_mib - free_mib

    sentences = [_what_ran_out(failure, device)]
    if failure.during_request:
        sentences.append("A clean load proves little: kernels take scratch memory as the context fills.")
    if refused_mib:
        sentences.append(f"It could not get {size_text(refused_mib)}.")
    if free_mib:
        sentences.append(f"It had {size_text(free_mib)} free before loading.")
    if free_mib and held_mib:
        sentences.append(f"llama.cpp already held {size_text(held_mib)} of that.")
    if short_mib:
        sentences.append(f"So it is at least {size_text(short_mib)} short.")
    if failure.has_recovered:
        sentences.append("llama.cpp carried on in another way, which may be slower.")
    other_remedy = "add RAM" if device == HOST else _FEWER_LAYERS
    sentences.append(f"{_REMEDIES[failure.allocation]}, or {other_remedy}.")
    sentences.append("`gguf-tuner tune` finds the fastest command that fits.")

    chart = None
    if refused_mib:
        series = _buffer_series([log.buffers.get(device, Buffers())])
        series.append(Series("Refused", "measured", [refused_mib / 1024], is_lacking=True))
        limit = ("Free", free_mib / 1024) if free_mib else None
        chart = Chart("bars", "Memory when it ran out", "GiB", [device], series, limit=limit)
    return Finding(
        "out-of-memory",
        "Out of memory",
        " ".join(sentences),
        "note" if failure.has_recovered else "problem",
        measured={"refused_mib": refused_mib, "free_mib": free_mib, "held_mib": held_mib or None},
        calculated={"short_by_at_least_mib": short_mib},
        chart=chart,
    )


def _what_ran_out(failure: OutOfMemory, device: str) -> str:
    if device == HOST:
        opening = "The machine ran out of RAM"
    else:
        opening = f"{device[0].upper()}{device[1:]} ran out of memory"
    if failure.allocation:
        return f"{opening} while making room for {_ALLOCATION_NAMES[failure.allocation]}."
    if failure.during_request:
        return f"{opening} during a request."
    return f"{opening}."


def fit_gave_up(log: LlamaLog) -> Finding | None:
    failure = log.fit_failure
    if not failure:
        return None
    needed_mib, free_mib = failure.needed_mib, failure.free_mib
    reason = f" because {_FIT_REASONS[failure.obstacle]}" if failure.obstacle else ""
    sentences = [
        f"--fit saw that memory would be tight, but gave up{reason}.",
        "So the model was loaded as the flags say: it may run out of memory, or on Windows spill into RAM and crawl.",
    ]
    if needed_mib and free_mib:
        sentences.append(f"It expected to use {size_text(needed_mib)}, with {size_text(free_mib)} free.")
    if needed_mib and len(log.free_mib) > 1:
        sentences.append("Those are sums: one GPU can be full while another has room.")
    if failure.obstacle in _PLACEMENT_FLAGS:
        sentences.append("Remove that flag and let --fit place the weights, or let `gguf-tuner tune` place them.")
    else:
        sentences.append("Lower -c, or take a smaller quantisation.")

    short_mib = chart = None
    if needed_mib and free_mib and needed_mib > free_mib:
        short_mib = needed_mib - free_mib
        series = [Series("Needed", "predicted", [needed_mib / 1024])]
        chart = Chart("bars", "What --fit expected", "GiB", ["As started"], series, limit=("Free", free_mib / 1024))
    return Finding(
        "fit-gave-up",
        "--fit gave up",
        " ".join(sentences),
        "problem",
        measured={"free_mib": free_mib},
        predicted={"needed_mib": needed_mib, "short_by_mib": short_mib},
        chart=chart,
    )


def load_failed(log: LlamaLog) -> Finding | None:
    failure = log.load_failure
    if not failure:
        return None
    if failure.cause == "missing_file":
        text = "The model's file could not be opened. Check its path; in a container, check the mounted folder."
    elif failure.cause == "unknown_architecture":
        text = f"This build does not know the architecture {failure.architecture}. Update llama.cpp."
    elif failure.cause == "damaged_file":
        text = "The file is incomplete or is not a GGUF model. Download it again."
    else:
        text = "The cause is none of those known here. Read the log's first line that says error or failed."
    return Finding("load-failed", "The model did not load", text, "problem")


def gpu_unused(log: LlamaLog, gpu_layers: int | None) -> Finding | None:
    """Says why no weights are on a GPU. `gpu_layers` is the -ngl of the log or of its command."""
    if log.gpu_weights_mib:
        return None
    support = log.gpu_support
    figures = {"weights_on_cpu_mib": log.host_weights_mib or None}
    sees_gpu = support.found_gpu or log.free_mib or log.buffers.keys() - {HOST}
    is_past_device_search = log.host_weights_mib or support.has_listed_devices

    if sees_gpu:
        if gpu_layers != 0 and not log.is_all_on_host:
            return None  # the log may end before the weights were placed
        cause = (
            "It sees a GPU, but put no layer on it. Remove -ngl 0 or --device none; an old build needs -ngl 99, "
            "and llama-cpp-python needs n_gpu_layers=-1."
        )
    elif support.found_no_gpu or (support.backend and is_past_device_search):
        reason = f" ({support.init_error})" if support.init_error else ""
        cause = (
            f"It was built for {support.backend or 'a GPU'}, but found no usable GPU{reason}. "
            "Check that the driver is loaded and new enough, that CUDA_VISIBLE_DEVICES or its like hides "
            "nothing, and that a container is given the GPU (--gpus all)."
        )
    elif support.warns_of_no_gpu or (gpu_layers and log.is_all_on_host):
        cause = f"GPU layers were asked for, but no GPU back end is loaded. Either {_NO_BACK_END}"
    elif support.claims_offload and log.is_all_on_host:
        text = "The log says that layers were offloaded, but every buffer is in RAM. If this machine has a GPU, "
        return Finding("no-gpu", "It runs on the CPU", text + _NO_BACK_END, measured=figures)
    else:
        return None
    return Finding("gpu-unused", "The model runs on the CPU, not the GPU", cause, "problem", measured=figures)


def memory_use(log: LlamaLog) -> Finding | None:
    used = {device: sizes for device, sizes in log.buffers.items() if sizes.total_mib}
    if not used:
        return None
    places = []
    figures = {}
    for device, sizes in used.items():
        place = "of RAM" if device == HOST else f"on {device}"
        places.append(f"{size_text(sizes.total_mib)} {place}")
        figures[f"{device}_weights_mib"] = sizes.weights_mib or None
        figures[f"{device}_cache_mib"] = sizes.cache_mib or None
        figures[f"{device}_compute_mib"] = sizes.compute_mib or None

    text = f"Weights, cache and compute buffers take {', '.join(places)}."
    if log.offloaded_layers and log.gpu_weights_mib:
        on_gpu, layers = log.offloaded_layers
        if on_gpu < layers:
            text += f" Only {on_gpu} of {layers} layers are on the GPU; the rest slow generation."
    return Finding(
        "memory",
        "Where the memory goes",
        text,
        measured=figures,
        calculated={"total_mib": sum(sizes.total_mib for sizes in used.values())},
        chart=Chart("bars", "Memory", "GiB", list(log.buffers), _buffer_series(list(log.buffers.values()))),
    )


def _buffer_series(devices: list[Buffers]) -> list[Series]:
    """Returns a series in GiB for each kind of buffer that any of the devices has."""
    gib_by_kind = {
        "Weights": [sizes.weights_mib / 1024 for sizes in devices],
        "Cache": [sizes.cache_mib / 1024 for sizes in devices],
        "Compute": [sizes.compute_mib / 1024 for sizes in devices],
    }
    return [Series(kind, "measured", values) for kind, values in gib_by_kind.items() if any(values)]
