"""How much context a request gets from llama-server, and why that may be less than was asked for."""

from collections.abc import Sequence

from tuner.core.units import counted
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.llama_start import Start
from tuner.llamacpp.flags import last_values, parse

_PER_SLOT = ('n_ctx_slot"? ?[=:] ?<int>', "new slot, n_ctx = <int>", "n_ctx_(?:per_)?seq = <int>", "max context: <int>")
_MOST_BARS = 8


def context_divided(start: Start, kept: Sequence[str]) -> Finding | None:
    """`kept` are the words of a command that came with the log."""
    slots, share, whole = start.number("parallel"), start.loaded.integer(*_PER_SLOT), start.number("ctx")
    slots = slots or (whole // share if whole and share else None)
    unified = start.log.word("kv_unified = '?(true|false)")
    if not unified and "--kv-unified" in last_values(parse(kept)):
        unified = "true"
    if not (slots and share) or slots < 2:
        return None
    # Some old builds divide even a unified cache, so the sizes count for more than the switch.
    is_divided = share * slots <= whole * 1.25 and share < whole if whole else unified != "true"
    if not is_divided or (unified == "true" and start.log.has("capping")):
        return None
    total = whole or share * slots
    text = sentences(
        f"A context of {total:,} tokens is divided among {slots} slots, so one request can use only {share:,}.",
        not (whole or unified) and "(This log does not show --kv-unified; with it, the slots share those tokens.)",
        f"For one user, set -np 1. For {slots} users with {total:,} tokens each, set -c {total * slots}, which takes "
        f"{slots} times the cache. Or add --kv-unified, so that any request may use what the others leave.",
    )
    labels = [f"Slot {index}" for index in range(min(slots, _MOST_BARS))]
    series = [Series("Context", "measured", [share] * len(labels))]
    return Finding(
        "context-divided",
        "The context is divided among slots",
        text,
        "problem",
        measured={"slots": slots, "tokens_per_slot": share, "context_tokens": whole},
        calculated={"context_tokens": None if whole else total},
        chart=Chart("bars", "Context of each slot", "tokens", labels, series, limit=("-c", total)),
    )


def context_shrunk(start: Start) -> Finding | None:
    found = start.log.find("context size reduced from <int> to <int>")
    if not found:
        return None
    before, after = int(found[1]), int(found[2])
    text = f"No -c was given, so --fit cut the context from {before:,} to {after:,} tokens to save memory. "
    text += "Set -c if you need more."
    figures = {"full_tokens": before, "context_tokens": after}
    return Finding("context-shrunk", "--fit shortened the context", text, measured=figures)


def prompt_too_long(start: Start) -> Finding | None:
    log = start.log
    refused = sum(1 for _ in log.each("error[^\n]{0,80}exceeds the available context size"))
    cut = sum(1 for _ in log.each("input truncated"))
    if not (refused or cut):
        return None
    lengths = [
        int(found[1])
        for pattern in (r"request \(<int> tokens\) exceeds", "n_prompt_tokens = <int>", r"task\.n_tokens = <int>")
        for found in log.each(pattern)
    ]
    room = log.integer(r"available context size \(<int> tokens", *_PER_SLOT)
    longest = max((length for length in lengths if room and length >= room), default=None)
    text = sentences(
        refused and f"The server refused {counted(refused, 'request')} for being too long.",
        cut and f"The server cut part out of {counted(cut, 'prompt')}, so the model never saw it.",
        longest and room and f"The longest had {longest:,} tokens, and a slot holds {room:,}.",
        "Raise -c, use fewer slots, or send less.",
    )
    figures = {"requests": refused + cut, "longest_prompt_tokens": longest, "tokens_per_slot": room}
    return Finding("prompt-too-long", "A prompt did not fit the context", text, "problem", figures)
