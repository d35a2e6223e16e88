"""How far a start of llama.cpp got, and which model and settings it logged."""

from dataclasses import dataclass

from tuner.core.log_text import LogText, contains_any

FIT_FINISHED = "fitting params to free memory took"
MODEL_LOADED = "model loaded"
FORCED_REPROCESSING = "forcing full prompt re-processing"

_SIGNS_OF_LLAMA_CPP = (
    *(rf"{prefix}_[a-z_]{{2,40}}:[^\S\n]" for prefix in ("llama", "llm_load", "ggml", "common")),
    r"load_(?:tensors|backend|model):",
    r"\| task -?\d",
    r"eval time = \d",
    r"send_error:",
    "n_ctx_slot",
    "no usable GPU found",
    "failed to fit params",
    FORCED_REPROCESSING,
    "cudaMalloc failed",
    r"error: out of memory(?<!Error:.CUDA.error:.out.of.memory)",  # the excluded form is PyTorch's
)
_START_WORDS = (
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
_RUNNING_WORDS = (MODEL_LOADED, "starting the main loop", "all slots are idle", "| task ", "prompt eval time")
_LOAD_ENDED_WORDS = (*_RUNNING_WORDS, "exiting due to", "cleaning up before exit")

_NUMBER_SETTINGS = {
    "ctx": ("n_ctx ?= ?<int>",),
    "batch": ("n_batch ?= ?<int>",),
    "ubatch": ("n_ubatch ?= ?<int>",),
    "threads": ("n_threads ?= ?<int>",),
    "threads_batch": ("n_threads_batch ?= ?<int>",),
    "ngl": (r"offloaded <int>/\d{1,4} layers",),
    "parallel": ('n_slots"? ?[=:] ?<int>', "n_seq_max = <int>"),
}
_TEXT_SETTINGS = {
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
class LoggedModel:
    size_mib: float | None
    bits_per_weight: float | None
    experts: int | None  # 0 for a dense model


def is_from_llama_cpp(log: LogText) -> bool:
    return log.has(*_SIGNS_OF_LLAMA_CPP)


def is_running(text: str) -> bool:
    """Returns whether the model has loaded by the end of this text."""
    # Slots log under task -1 while they are still being set up.
    return contains_any(text.replace("| task -1", ""), _RUNNING_WORDS)


def has_made_context(log: LogText) -> bool:
    return log.has("llama_(?:new_)?context")


def split_starts(text: str) -> list[str]:
    """Cuts the text wherever a start begins after the load before it has ended, well or badly."""
    starts: list[list[str]] = [[]]
    has_load_ended = False
    for line in text.split("\n"):
        if has_load_ended and contains_any(line, _START_WORDS):
            starts.append([])
            has_load_ended = False
        starts[-1].append(line)
        has_load_ended = has_load_ended or contains_any(line, _LOAD_ENDED_WORDS)
    return ["\n".join(lines) for lines in starts]


def read_settings(whole: LogText, after_fit: LogText) -> dict[str, int | str]:
    """Returns the settings that the log shows. A value from after --fit outranks one from its dry runs."""
    settings: dict[str, int | str] = {}
    for name, patterns in _TEXT_SETTINGS.items():
        if word := whole.word(*patterns):
            settings[name] = word.partition("?")[0]  # a model's address may end in an access token

    # "new slot, n_ctx = N" gives one slot's share, which must not pass for the whole context.
    parts = [LogText(part.text.replace("new slot, n_ctx", "")) for part in (after_fit, whole)]
    for name, patterns in _NUMBER_SETTINGS.items():
        for part in parts:
            value = part.integer(*patterns)
            if value is not None:
                settings[name] = value
                break

    if word := after_fit.word(*_FLASH_ATTENTION):
        settings["flash_attn"] = _SWITCH[word]
    return settings


def read_threads(log: LogText) -> tuple[int, int] | None:
    """Returns the threads for generation and for batches, from the line of system information."""
    match = log.find(r"n_threads = <int> \(n_threads_batch = <int>\)")
    return (int(match[1]), int(match[2])) if match else None


def read_model(log: LogText) -> LoggedModel:
    return LoggedModel(
        size_mib=log.mib("model size =", "file size ="),
        bits_per_weight=log.number(r"\(<number> BPW\)"),
        experts=log.integer("n_expert = <int>", r"expert_count \w{3} = <int>"),
    )
