"""Findings on llama-server's context: how much of it a request gets, and whether its cached prompt is reused."""

import itertools
from collections.abc import Sequence

from tuner.core.units import counted, figure_text
from tuner.features.explain.findings import Chart, Figures, Finding, Series
from tuner.llamacpp.flags import last_values, parse
from tuner.llamacpp.log import LlamaLog
from tuner.llamacpp.log.timings import LoggedRequest

_SLOT_PADDING = 1.25  # llama.cpp rounds each slot's share up, so the shares may add up to more than the context
_MOST_SLOT_BARS = 8
_MOST_TURN_BARS = 10
_LEAST_CONVERSATION_TOKENS = 128  # shorter prompts cost nothing to read again
_EVERY_TURN_SHARE = 0.7
_MOST_SIDE_REQUESTS = 3  # between two turns of a conversation


def context_divided(log: LlamaLog, context: int | None, slots: int | None, flags: Sequence[str]) -> Finding | None:
    """`context` and `slots` are the -c and -np of the log or of its command, and `flags` are that command's."""
    per_slot = log.slots.tokens_each
    if not per_slot:
        return None
    if not slots and context:
        slots = context // per_slot
    if not slots or slots < 2:
        return None

    is_unified = log.slots.is_unified
    if is_unified is None and "--kv-unified" in last_values(parse(flags)):
        is_unified = True
    if context:  # some old builds divide even a unified cache, so the sizes count for more than the switch
        is_divided = per_slot < context and per_slot * slots <= context * _SLOT_PADDING
    else:
        is_divided = not is_unified
    if not is_divided or (is_unified and log.slots.is_capped):
        return None

    total = context or per_slot * slots
    sentences = [
        f"A context of {total:,} tokens is divided among {slots} slots, so one request can use only {per_slot:,}."
    ]
    if not context and is_unified is None:
        sentences.append("(This log does not show --kv-unified; with it, the slots share those tokens.)")
    sentences.append(
        f"For one user, set -np 1. For {slots} users with {total:,} tokens each, set -c {total * slots}, which takes "
        f"{slots} times the cache. Or add --kv-unified, so that any request may use what the others leave."
    )
    labels = [f"Slot {index}" for index in range(min(slots, _MOST_SLOT_BARS))]
    series = [Series("Context", "measured", [per_slot] * len(labels))]
    return Finding(
        "context-divided",
        "The context is divided among slots",
        " ".join(sentences),
        "problem",
        measured={"slots": slots, "tokens_per_slot": per_slot, "context_tokens": context},
        calculated={"context_tokens": None if context else total},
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


def prompt_too_long(log: LlamaLog) -> Finding | None:
    prompts = log.overlong_prompts
    if not prompts:
        return None
    sentences = []
    if prompts.refused:
        sentences.append(f"The server refused {counted(prompts.refused, 'request')} for being too long.")
    if prompts.truncated:
        sentences.append(
            f"The server cut part out of {counted(prompts.truncated, 'prompt')}, so the model never saw it."
        )
    if prompts.longest_tokens:
        sentences.append(
            f"The longest had {prompts.longest_tokens:,} tokens, and a slot holds {prompts.slot_tokens:,}."
        )
    sentences.append("Raise -c, use fewer slots, or send less.")
    return Finding(
        "prompt-too-long",
        "A prompt did not fit the context",
        " ".join(sentences),
        "problem",
        measured={
            "requests": prompts.refused + prompts.truncated,
            "longest_prompt_tokens": prompts.longest_tokens,
            "tokens_per_slot": prompts.slot_tokens,
        },
    )


def prompt_reprocessed(log: LlamaLog) -> Finding | None:
    """Finds a conversation whose turns are read again although the cache could have kept them."""
    turns = _without_side_requests(log.requests)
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

    text = _why_reprocessed(forced)
    calculated: Figures = {}
    if reread_turns:
        text = (
            f"In {reread_turns:,} of {counted(len(follow_ups), 'follow-up')} the prompt had grown, as a conversation "
            f"does, yet most of it was read anew: {reread_tokens:,} tokens, which cost about "
            f"{figure_text(lost_seconds)} s. {text}"
        )
        calculated = {
            "turns_read_again": reread_turns,
            "tokens_read_again": reread_tokens,
            "lost_seconds": lost_seconds,
        }
    return Finding(
        "prompt-reprocessed",
        "The prompt is read again on every turn" if is_every_turn else "The prompt is read again",
        text,
        "problem",
        measured={"requests": len(log.requests) or None, "forced_restarts": forced or None},
        calculated=calculated,
        chart=_turns_chart(turns) if len(turns) > 1 else None,
    )


def _why_reprocessed(forced: int) -> str:
    if not forced:
        return (
            "Only an unchanged beginning can be reused. Look for a date or other changing text early in the prompt, "
            "a client that rewrites the history or sends cache_prompt: false, or other requests that take the slot "
            "between turns. If these were unrelated requests, nothing is wrong."
        )
    how_often = "once" if forced == 1 else f"{forced:,} times"
    return (
        f"The log says {how_often} that it had to start over: a sliding-window or recurrent model cannot step back "
        "to where the prompts differ. Use --swa-full for a sliding window, or a recent build with --ctx-checkpoints, "
        "and have the client send earlier turns unchanged."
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
