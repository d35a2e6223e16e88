"""What llama.cpp's log says of the context: its size, its slots, and the prompts that did not fit."""

from dataclasses import dataclass

from tuner.core.log_text import LogText
from tuner.core.options import Served
from tuner.llamacpp.log.loading import FIT_FINISHED

_CONTEXT_MADE = "llama_context: n_ctx = <int>"
_CONTEXT_REDUCED = "context size reduced from <int> to <int>"
_SLOT_MADE = 'n_ctx_slot"? ?[=:] ?<int>'
_TOKENS_PER_SLOT = (_SLOT_MADE, "new slot, n_ctx = <int>", "n_ctx_(?:per_)?seq = <int>", "max context: <int>")
_UNIFIED = "kv_unified = '?(true|false)"
_PROMPT_LENGTHS = (r"request \(<int> tokens\) exceeds", "n_prompt_tokens = <int>", r"task\.n_tokens = <int>")


@dataclass(frozen=True)
class Slots:
    tokens_each: int | None
    is_unified: bool | None  # whether they share one cache
    is_capped: bool  # the server cut a slot's context down to what the model was trained for


@dataclass(frozen=True)
class OverlongPrompts:
    refused: int
    truncated: int
    longest_tokens: int | None
    slot_tokens: int | None


def read_slots(whole: LogText, after_fit: LogText) -> Slots:
    unified = whole.word(_UNIFIED)
    return Slots(
        tokens_each=after_fit.integer(*_TOKENS_PER_SLOT),
        is_unified=None if unified is None else unified == "true",
        is_capped=whole.has("capping"),
    )


def read_reduction(log: LogText) -> tuple[int, int] | None:
    match = log.find(_CONTEXT_REDUCED)
    return (int(match[1]), int(match[2])) if match else None


def settled_part(log: LogText) -> LogText | None:
    """Returns the log up to the line that settles the context, or None if that line has not come yet.

    The context is settled when --fit has finished its dry runs, or else when the server makes its slots.
    """
    text = log.text
    positions = []
    if FIT_FINISHED in text and (first_size := log.find(_CONTEXT_MADE, _CONTEXT_REDUCED)):
        fit_finished = text.find(FIT_FINISHED, first_size.end())
        if fit_finished >= 0:
            positions.append(fit_finished)
    if slot := log.find(_SLOT_MADE):
        positions.append(slot.end())
    if not positions:
        return None
    line_end = text.find("\n", min(positions))
    return LogText(text[:line_end]) if line_end >= 0 else log


def read_served(log: LogText) -> Served | None:
    """Returns the context of the last dry run or load."""
    tokens = _last_value(log, f"{_CONTEXT_MADE}|{_CONTEXT_REDUCED}")
    slots = _last_value(log, "llama_context: n_seq_max = <int>|n_slots = <int>")
    if not (int(tokens or 0) and int(slots or 0)):
        return None
    # A draft model's figures follow those of the main model, so here the first match counts.
    trained = log.integer("n_ctx_train adjusted to <int>") or log.integer("n_ctx_train = <int>") or 0
    slot_tokens = log.integer(_SLOT_MADE) or 0
    return Served(
        tokens=int(tokens),
        slots=int(slots),
        unified=_last_value(log, _UNIFIED) == "true",
        longest=max(trained, slot_tokens),  # older builds give a slot more than the model was trained for
    )


def _last_value(log: LogText, pattern: str) -> str:
    """Returns the last group of the last match, or an empty text."""
    matches = list(log.find_all(pattern))
    if not matches:
        return ""
    groups = [group for group in matches[-1].groups() if group is not None]
    return str(groups[-1])


def read_overlong_prompts(log: LogText) -> OverlongPrompts | None:
    refused = log.count("error[^\n]{0,80}exceeds the available context size")
    truncated = log.count("input truncated")
    if not (refused or truncated):
        return None
    slot_tokens = log.integer(r"available context size \(<int> tokens", *_TOKENS_PER_SLOT)
    lengths = [int(match[1]) for pattern in _PROMPT_LENGTHS for match in log.find_all(pattern)]
    too_long = [length for length in lengths if slot_tokens and length >= slot_tokens]
    return OverlongPrompts(refused, truncated, max(too_long, default=None), slot_tokens)
