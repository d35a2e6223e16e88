"""Where a start of llama.cpp put the model, and what went wrong on the way."""

from tuner.core.units import MIB, size_text
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.llama_start import Start, is_running
from tuner.features.explain.log import Log
from tuner.llamacpp.log import out_of_memory_line
from tuner.records.trials import HOST, Buffers, is_host_buffer

_MOST_LINES = 1000  # about memory, from each end of the log
_FEWER_LAYERS = "keep more weights on the CPU (a lower -ngl, or --n-cpu-moe for a mixture of experts)"
# By the words that follow the failure. Later stages come first, since each failure ends in "failed to load".
_STAGES = {
    "the compute buffer": (("compute (?:pp |tg )?buffers", "ggml_gallocr"), "Lower -ub or -c, turn flash attention on"),
    "the cache": (("(?:kv|rs) cache", "attention cache"), "Lower -c, add -ctk q8_0 -ctv q8_0"),
    "the weights": (("unable to allocate", "error loading model"), "Take a smaller quantisation"),
}
_FIT_REASONS = {
    "n_gpu_layers": "-ngl was set",
    "tensor_buft_overrides already": "-ot, --cpu-moe or --n-cpu-moe was set",
    "tensor_split already": "-ts was set",
    "SPLIT_MODE": "it cannot work with this --split-mode",
    "system memory": "the model does not fit the RAM even with a smaller context",
}


def _failed_allocation(log: Log) -> str | None:
    # A verbose log repeats users' prompts, which may speak of anything.
    lines = log.lines_with("memory", "Memory", "alloc", "ALLOC")
    lines = [line for line in lines if not any(map(line.__contains__, ('"content"', '"prompt"', "<|", "mlock")))]
    text = "\n".join(lines[:_MOST_LINES] + lines[_MOST_LINES:][-_MOST_LINES:])
    return out_of_memory_line(text)


def out_of_memory(start: Start) -> Finding | None:
    # A failure at work matters more than one that the load got over.
    line = _failed_allocation(Log(start.loaded.text.partition("model loaded")[2])) or _failed_allocation(start.loaded)
    if not line:
        return None
    before, _, rest = start.loaded.text.partition(line)
    later = Log(rest).lines_with("failed", "unable", "current device")[:8]
    around = Log("\n".join([before[-300:] + line + rest.partition("\n")[0], *later]))
    size = around.number("buffer of size <int>", "allocation of size <int>")
    asked = around.mib("allocating", "attempted to allocate", "allocate buffer, size =") or (size and size / MIB)
    index = around.word("on device <int>", "current device: <int>")
    device = around.word(r"allocate (\w{1,20}) buffer(?<!compute.buffer)") or (index and f"CUDA{index}") or "the GPU"
    is_host = is_host_buffer(device) or around.has("bad_alloc", "annot allocate memory")
    device = HOST if is_host else device
    free, held = start.free_mib.get(device), start.buffers.get(device, Buffers())
    short = held.total_mib + asked - free if asked and free else None
    short = short if short and short > 0 else None
    was_running = is_running(before)
    stages = ((name, remedy) for name, (signs, remedy) in _STAGES.items() if around.has(*signs) and not was_running)
    stage, remedy = next(stages, ("", "Lower -ub or -c"))
    has_recovered = not was_running and is_running(rest)
    text = sentences(
        f"{'The machine' if is_host else device[0].upper() + device[1:]} ran out of {'RAM' if is_host else 'memory'}"
        + (f" while making room for {stage}." if stage else " during a request." if was_running else "."),
        was_running and "A clean load proves little: kernels take scratch memory as the context fills.",
        asked and f"It could not get {size_text(asked)}.",
        free and f"It had {size_text(free)} free before loading.",
        free and held.total_mib and f"llama.cpp already held {size_text(held.total_mib)} of that.",
        short and f"So it is at least {size_text(short)} short.",
        has_recovered and "llama.cpp carried on in another way, which may be slower.",
        f"{remedy}, or {'add RAM' if is_host else _FEWER_LAYERS}.",
        "`gguf-tuner tune` finds the fastest command that fits.",
    )
    return Finding(
        "out-of-memory",
        "Out of memory",
        text,
        "note" if has_recovered else "problem",
        measured={"refused_mib": asked, "free_mib": free, "held_mib": held.total_mib or None},
        calculated={"short_by_at_least_mib": short},
        chart=_chart(start, {device: asked}, free) if asked else None,
    )


def fit_gave_up(start: Start) -> Finding | None:
    failure = start.log.find("failed to fit params to free device memory[^\n]{0,200}")
    if not failure:
        return None
    reason = next((reason for words, reason in _FIT_REASONS.items() if words in failure[0]), "")
    needed = start.log.integer("projected to use <int> MiB")
    free = start.log.integer(r"memory vs\. <int> MiB")
    text = sentences(
        f"--fit saw that memory would be tight, but gave up{f' because {reason}' if reason else ''}.",
        "So the model was loaded as the flags say: it may run out of memory, or on Windows spill into RAM and crawl.",
        needed and free and f"It expected to use {size_text(needed)}, with {size_text(free)} free.",
        len(start.free_mib) > 1 and needed and "Those are sums: one GPU can be full while another has room.",
        "Remove that flag and let --fit place the weights, or let `gguf-tuner tune` place them."
        if reason.endswith("set")
        else "Lower -c, or take a smaller quantisation.",
    )
    chart = None
    if needed and free and needed > free:
        series = [Series("Needed", "predicted", [needed / 1024])]
        chart = Chart("bars", "What --fit expected", "GiB", ["As started"], series, limit=("Free", free / 1024))
    figures = {"needed_mib": needed, "short_by_mib": needed - free if needed and free and needed > free else None}
    return Finding("fit-gave-up", "--fit gave up", text, "problem", {"free_mib": free}, {}, figures, chart)


def load_failed(start: Start) -> Finding | None:
    if not start.log.has("exiting due to model loading error", "failed to load model") or is_running(start.log.text):
        return None
    if start.log.has("failed to open GGUF file", "No such file"):
        text = "The model's file could not be opened. Check its path; in a container, check the mounted folder."
    elif architecture := start.log.word(r"unknown model architecture: '([\w.-]{1,40})'"):
        text = f"This build does not know the architecture {architecture}. Update llama.cpp."
    elif start.log.has("not within the file bounds", "invalid magic"):
        text = "The file is incomplete or is not a GGUF model. Download it again."
    else:
        text = "The cause is none of those known here. Read the log's first line that says error or failed."
    return Finding("load-failed", "The model did not load", text, "problem")


def placement(start: Start) -> Finding | None:
    used = {name: each for name, each in start.buffers.items() if each.total_mib}
    if not used:
        return None
    layers = start.loaded.find("offloaded <int>/<int> layers")
    places = [
        f"{size_text(each.total_mib)} {'of RAM' if name == HOST else f'on {name}'}" for name, each in used.items()
    ]
    is_split = layers and start.gpu_weights_mib and int(layers[1]) < int(layers[2])
    text = sentences(
        f"Weights, cache and compute buffers take {', '.join(places)}.",
        layers and is_split and f"Only {layers[1]} of {layers[2]} layers are on the GPU; the rest slow generation.",
    )
    figures = {
        f"{name}_{part}": value or None
        for name, each in used.items()
        for part, value in vars(each).items()
        if part.endswith("_mib")
    }
    totals = {"total_mib": sum(each.total_mib for each in used.values())}
    return Finding("memory", "Where the memory goes", text, "note", figures, totals, chart=_chart(start, {}, None))


def _chart(start: Start, refused_mib: dict[str, float], free_mib: float | None) -> Chart:
    names = list(refused_mib or start.buffers)
    held = [start.buffers.get(name, Buffers()) for name in names]
    parts = {
        "Weights": [each.weights_mib for each in held],
        "Cache": [each.cache_mib for each in held],
        "Compute": [each.compute_mib for each in held],
        "Refused": list(refused_mib.values()),
    }
    series = [
        Series(name, "measured", [mib / 1024 for mib in sizes], is_lacking=name == "Refused")
        for name, sizes in parts.items()
        if any(sizes)
    ]
    title = "Memory when it ran out" if refused_mib else "Memory"
    return Chart("bars", title, "GiB", names, series, limit=("Free", free_mib / 1024) if free_mib else None)
