"""What one start of llama.cpp logs about itself, in the words of any build since 2023."""

import re
from dataclasses import dataclass

from tuner.features.explain.findings import Settings
from tuner.features.explain.log import Log
from tuner.llamacpp.log import read_load
from tuner.records.trials import HOST, Buffers

_SIGNS = (
    *(rf"{name}_[a-z_]{{2,40}}:[^\S\n]" for name in ("llama", "llm_load", "ggml", "common")),
    r"load_(?:tensors|backend|model):",
    r"\| task -?\d",
    r"eval time = \d",
    r"send_error:",
    "n_ctx_slot",
    "no usable GPU found",
    "failed to fit params",
    "forcing full prompt re-processing",
    "cudaMalloc failed",
    r"error: out of memory(?<!Error:.CUDA.error:.out.of.memory)",  # that one is PyTorch's
)
_BEGINS = (
    "ggml_cuda_init",
    "load_backend:",
    "verbosity =",
    "no usable GPU",
    "load_model: loading model '",
    "build: ",
    "llama_model_loader: loaded meta",
    "system_info:",
    "ggml_vulkan: Found",
)
_RUNNING = ("model loaded", "starting the main loop", "all slots are idle", "| task ", "prompt eval time")
_ENDED = (*_RUNNING, "exiting due to", "cleaning up before exit")
_MOST_BUFFERS = 200
_NUMBERS = {
    "ctx": ("n_ctx ?= ?<int>",),
    "batch": ("n_batch ?= ?<int>",),
    "ubatch": ("n_ubatch ?= ?<int>",),
    "threads": ("n_threads ?= ?<int>",),
    "threads_batch": ("n_threads_batch ?= ?<int>",),
    "ngl": (r"offloaded <int>/\d{1,4} layers",),
    "parallel": ('n_slots"? ?[=:] ?<int>', "n_seq_max = <int>"),
}
_WORDS = {
    "model": ("load_model: loading model '([^'\n]{1,400})'", "tensors from ([^\n]{1,400}) \\(version"),
    "cache_type_k": (r"K \((\w{2,8})\):",),
    "cache_type_v": (r"V \((\w{2,8})\):",),
}
_FLASH_ATTENTION = (
    "Flash Attention (?:was auto, |not supported, )?(?:set to )?(enabled|disabled)",
    "flash_attn ?= ?(0|1|auto|enabled|disabled|True|False)",
)
_SWITCH = {"0": "off", "disabled": "off", "False": "off", "1": "on", "enabled": "on", "True": "on", "auto": "auto"}


@dataclass(frozen=True)
class Start:
    log: Log
    loaded: Log  # after the dry runs of --fit, which a verbose log shows as if they were loads
    buffers: dict[str, Buffers]
    free_mib: dict[str, int]  # of each GPU, before loading
    settings: Settings

    @property
    def gpu_weights_mib(self) -> float:
        return sum(each.weights_mib for name, each in self.buffers.items() if name != HOST)

    @property
    def host_weights_mib(self) -> float:
        return self.buffers.get(HOST, Buffers()).weights_mib

    @property
    def is_all_on_host(self) -> bool:
        """Only once the context is made has every buffer of weights been logged."""
        return list(self.buffers) == [HOST] and self.loaded.has("llama_(?:new_)?context")

    def number(self, setting: str) -> int | None:
        value = self.settings.get(setting)
        return value if isinstance(value, int) else None


def is_llama_log(log: Log) -> bool:
    return log.has(*_SIGNS)


def is_running(text: str) -> bool:
    """Whether loading has ended well by the end of this text."""
    return any(word in text.replace("| task -1", "") for word in _RUNNING)


def split_starts(log: Log) -> list[Log]:
    """A service's log holds one start after another."""
    starts: list[list[str]] = [[]]
    has_ended = False
    for line in log.text.split("\n"):
        if has_ended and any(map(line.__contains__, _BEGINS)):
            starts.append([])
            has_ended = False
        starts[-1].append(line)
        has_ended = has_ended or any(map(line.__contains__, _ENDED))
    return [Log("\n".join(lines)) for lines in starts]


def read_start(log: Log) -> Start:
    loaded = Log(log.text.rpartition("fitting params to free memory took")[2])
    free = [
        *loaded.each(r"using device (\w{1,20}) \([^\n]{1,200}\) - <int> MiB free"),
        *log.each(r"- (\w{1,20}) ?: [^\n]{1,200} \([1-9]\d{0,9} MiB, <int> MiB free\)"),
    ]
    free_mib = {found[1]: int(found[2]) for found in reversed(free) if found[1] != "CPU"}
    start = Start(log, loaded, _buffers(loaded), free_mib, _settings(log, loaded))
    if start.is_all_on_host and start.number("ngl"):
        del start.settings["ngl"]  # a build with the RPC back end counts layers as offloaded even without a GPU
    return start


def _buffers(log: Log) -> dict[str, Buffers]:
    lines = log.lines_with("buffer size =")[:_MOST_BUFFERS]
    # A projector's compute buffer would pass for the model's, and old builds do not say "model".
    text = "\n".join(line[-120:] for line in lines if "alloc_compute_meta" not in line).replace(",", ".")
    return read_load(re.sub(r"(load_tensors: \S{1,40}) buffer size", r"\1 model buffer size", text)).buffers


def _settings(log: Log, loaded: Log) -> Settings:
    # "new slot, n_ctx = N" is one slot's share.
    whole = [Log(each.text.replace("new slot, n_ctx", "")) for each in (loaded, log)]
    settings: Settings = {}
    for name, patterns in _WORDS.items():
        if word := log.word(*patterns):
            settings[name] = word.partition("?")[0]  # an address may end in a token
    for name, patterns in _NUMBERS.items():
        found = (value for each in whole if (value := each.integer(*patterns)) is not None)
        if (value := next(found, None)) is not None:
            settings[name] = value
    if word := loaded.word(*_FLASH_ATTENTION):
        settings["flash_attn"] = _SWITCH[word]
    return settings
