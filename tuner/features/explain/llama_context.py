"""Checks on llama-server's context: how much of it a request gets, and whether its cached prompt is reused."""

import itertools
from dataclasses import replace

from tuner.core.log_text import LogText
from tuner.core.units import counted
from tuner.features.explain.findings import Chart, Figures, Finding, Series
from tuner.features.explain.starts import Evidence, Start
from tuner.llamacpp.log import LlamaLog
from tuner.llamacpp.log.timings import LoggedRequest

_CACHE_EXCEEDED = (
    "Context size has been exceeded",
    "KV cache is full",
    "could not find a KV slot",
    "llama_decode returned 1",
)
_CACHE_CROWDED = "failed to find free space in the KV cache"
_TASK_EVENT = r"\| task <int> \| (?:new prompt, [^\n]{0,80}?n_(?:prompt_)?tokens = <int>|stop processing)"
_SLOT_PADDING = 1.25  # llama.cpp rounds each slot's share up, so the shares may add up to more than the context
_MOST_SLOT_BARS = 8
_MOST_TURN_BARS = 10
_LEAST_CONVERSATION_TOKENS = 128  # shorter prompts cost nothing to read again
_EVERY_TURN_SHARE = 0.7
_MOST_SIDE_REQUESTS = 3  # between two turns of a conversation


def divided_context(start: Start) -> Evidence | None:
    log = start.llama
    context, slots = start.setting("ctx"), start.setting("parallel")
    per_slot = log.slots.tokens_each
    if not per_slot:
        return None
    if not slots and context:
        slots = context // per_slot
    if not slots or slots < 2:
        return None

    is_unified = log.slots.is_unified
    if is_unified is None and "--kv-unified" in start.flags:
        is_unified = True
    if context:  # some old builds divide even a unified cache, so the sizes count for more than the switch
        is_divided = per_slot < context and per_slot * slots <= context * _SLOT_PADDING
    else:
        is_divided = not is_unified
    if not is_divided or (is_unified and log.slots.is_capped):
        return None

    total = context or per_slot * slots
    labels = [f"Slot {index}" for index in range(min(slots, _MOST_SLOT_BARS))]
    series = [Series("Context", "measured", [per_slot] * len(labels))]
    return Evidence(
        start.line_with("n_ctx_(?:per_)?seq =", "n_ctx_slot", "new slot, n_ctx"),
        words={"slot_count": slots, "for_all": total * slots, "may_be_unified": not context and is_unified is None},
        measured={"slots": slots, "tokens_per_slot": per_slot, "context_tokens": context},
        calculated={} if context else {"context_tokens": total},
        chart=Chart("bars", "Context of each slot", "tokens", labels, series, limit=("-c", total)),
    )


def context_shrunk(log: LlamaLog) -> Finding | None:
    if not log.context_reduction:
        return None
    before, after = log.context_reduction
    return Finding(
        "context-shrunk",
        "--fit shortened the context",
        f"No -c was given, so --fit cut the context from {before:,} to {after:,} tokens to save memory. "
        "Set -c if you need more.",
        measured={"full_tokens": before, "context_tokens": after},
    )


def overlong_prompts(start: Start) -> Evidence | None:
    prompts = start.llama.overlong_prompts
    if not prompts:
        return None
    return Evidence(
        start.line_with("exceeds the available context size", "input truncated"),
        measured={
            "requests": prompts.refused + prompts.truncated,
            "longest_prompt_tokens": prompts.longest_tokens,
            "tokens_per_slot": prompts.slot_tokens,
        },
        words={
            "refused": counted(prompts.refused, "request") if prompts.refused else None,
            "truncated": counted(prompts.truncated, "prompt") if prompts.truncated else None,
            "has_several_slots": (start.setting("parallel") or 1) > 1 and not start.llama.slots.is_unified,
        },
    )


def full_cache(start: Start) -> Evidence | None:
    """Finds requests that each fit the context, but found no room in the cache."""
    failure = start.line_with(*_CACHE_EXCEEDED)
    # A shared cache also runs full in the ordinary way, with idle conversations that the server then purges.
    crowding = "" if start.log.has("purging slot") else start.line_with(_CACHE_CROWDED)
    if not (failure or crowding):
        return None
    event = start.log.find(*_CACHE_EXCEEDED, _CACHE_CROWDED)
    running = _running_prompts(LogText(start.log.text[: event.start()] if event else ""))
    has_several = len(running) > 1
    slots = start.setting("parallel")
    may_have_slots = slots > 1 if slots else start.program.name != "python"
    return Evidence(
        failure or crowding,
        measured={
            "context_tokens": start.setting("ctx") or start.llama.slots.tokens_each,
            "requests": len(running) if has_several else None,
        },
        calculated={"prompt_tokens": sum(running) if has_several else None},
        words={"has_failed": bool(failure), "is_shared": has_several or may_have_slots},
    )


def _running_prompts(log: LogText) -> list[int]:
    """Returns the lengths of the prompts whose requests have begun and not ended."""
    tokens_by_task = {}
    for event in log.find_all(_TASK_EVENT):
        task, tokens = event.groups()
        if tokens:
            tokens_by_task[task] = int(tokens)
        else:
            tokens_by_task.pop(task, None)
    return list(tokens_by_task.values())


def reprocessed_prompts(start: Start) -> Evidence | None:
    """Finds a conversation whose turns are read again although the cache could have kept them."""
    log = start.llama
    requests = log.requests
    whole_lengths = [int(match[1]) for match in start.log.find_all("Total prompt tokens: <int>")]  # LM Studio's
    if len(whole_lengths) == len(requests):
        requests = [replace(each, prompt_tokens=length) for each, length in zip(requests, whole_lengths, strict=True)]
    turns = _without_side_requests(requests)
    follow_ups = [
        (previous, turn)
        for previous, turn in itertools.pairwise(turns)
        if previous.prompt_length >= _LEAST_CONVERSATION_TOKENS
    ]
    reread_turns = reread_tokens = 0
    lost_seconds = 0.0
    for previous, turn in follow_ups:
        # A conversation only grows, so nothing but its new tokens needs reading.
        new_tokens = turn.prompt_length - previous.prompt_length
        needless_tokens = turn.read_tokens - new_tokens
        if new_tokens > 0 and needless_tokens > previous.prompt_length / 2:
            reread_turns += 1
            reread_tokens += needless_tokens
            lost_seconds += turn.prompt_seconds * needless_tokens / turn.read_tokens

    forced = log.forced_reprocessings
    is_every_turn = reread_turns >= max(2, _EVERY_TURN_SHARE * len(follow_ups))
    is_often_forced = forced > 1 or (forced == 1 and len(follow_ups) <= 2)
    if not (is_every_turn or is_often_forced):
        return None

    calculated: Figures = {}
    if reread_turns:
        calculated = {
            "turns_read_again": reread_turns,
            "tokens_read_again": reread_tokens,
            "lost_seconds": lost_seconds,
        }
    how_often = "once" if forced == 1 else f"{forced:,} times"
    return Evidence(
        start.line_with("forcing full prompt re-processing", rf"ms / {turns[-1].read_tokens if turns else 0} tokens"),
        measured={"requests": len(requests) or None, "forced_restarts": forced or None},
        calculated=calculated,
        words={"follow_ups": counted(len(follow_ups), "follow-up"), "how_often": how_often if forced else None},
        chart=_turns_chart(turns) if len(turns) > 1 else None,
        title="The prompt is read again on every turn" if is_every_turn else "",
    )


def _without_side_requests(requests: list[LoggedRequest]) -> list[LoggedRequest]:
    """Leaves out the short requests for a title or for tags that chat programs make between turns."""
    turns = requests[:1]
    for index, request in enumerate(requests[1:], 1):
        conversation_tokens = turns[-1].prompt_length
        following = requests[index + 1 : index + 1 + _MOST_SIDE_REQUESTS]
        is_short = request.prompt_length < conversation_tokens / 2
        conversation_resumes = any(later.prompt_length > conversation_tokens for later in following)
        if not (is_short and conversation_resumes):
            turns.append(request)
    return turns


def _turns_chart(turns: list[LoggedRequest]) -> Chart:
    labels = [f"Turn {number}" for number in range(1, len(turns) + 1)][-_MOST_TURN_BARS:]
    shown = turns[-_MOST_TURN_BARS:]
    series = [
        Series("Reused", "calculated", [turn.prompt_length - turn.read_tokens for turn in shown]),
        Series("Read", "measured", [turn.read_tokens for turn in shown]),
    ]
    return Chart("bars", "Each turn's prompt", "tokens", labels, series)
