"""The requests in a llama.cpp log, and whether each turn reads the whole conversation again."""

import itertools
from dataclasses import dataclass

from tuner.core.units import counted, figure_text
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.log import Log, decimal

_TIMING = r"time = <number> ms(?: / <int> (?:tokens|runs))?"
_TASK = r"\| task <int> \|"
_EVENTS = (
    f"{_TASK} (?:new prompt, [^\n]{{0,80}}?(?:n_prompt_tokens|n_tokens) = <int>|stop processing: n_\\w{{4,6}} = <int>)?"
    f'|(prompt eval|eval|total) {_TIMING}|: <int> prefix-match hit|p0"?[=:]<int>'
)
_LEAST_CONVERSATION_TOKENS = 128  # shorter prompts cost nothing to read again
_EVERY_TURN_SHARE = 0.7
_MOST_BARS = 10


@dataclass
class Request:
    read_tokens: int
    prompt_seconds: float
    generated_tokens: int = 0
    generation_seconds: float = 0.0
    total_seconds: float = 0.0
    prompt_tokens: int | None = None  # with what was cached, where the log shows that

    @property
    def seconds(self) -> float:
        return max(self.total_seconds, self.prompt_seconds + self.generation_seconds)

    @property
    def length(self) -> int:
        return max(self.prompt_tokens or 0, self.read_tokens)


def read_requests(log: Log) -> list[Request]:
    requests: list[tuple[str | None, Request]] = []
    prompts: dict[str | None, int] = {}
    ends: dict[str | None, int] = {}
    task, cached, last = None, None, None
    for event in log.each(_EVENTS):
        event_task, prompt, end, kind, milliseconds, tokens, prefix, position = event.groups()
        if event_task:
            task = event_task
            if prompt or end:
                (prompts if prompt else ends)[task] = int(prompt or end)
        elif prefix or position:  # llama-cpp-python's, or that of servers from 2024, where the first batch starts
            cached = int(prefix or position) if cached is None or prefix else cached
        elif kind == "prompt eval":
            last = Request(int(tokens or 0), decimal(milliseconds) / 1000)
            last.prompt_tokens, cached = cached and cached + last.read_tokens, None
            requests.append((task, last))
        elif kind == "eval":
            if not last or last.generation_seconds:  # pasted without its prompt's line
                requests.append((task, last := Request(0, 0)))
            last.generated_tokens, last.generation_seconds = int(tokens or 0), decimal(milliseconds) / 1000
        elif last and not last.total_seconds:
            last.total_seconds = decimal(milliseconds) / 1000
    for task, request in requests:
        if task in ends:  # the last token is generated but not stored
            request.prompt_tokens = ends[task] - request.generated_tokens + 1
        elif task in prompts:
            request.prompt_tokens = prompts[task]
    return [request for _, request in requests if request.prompt_seconds + request.generation_seconds > 0]


def prompt_reprocessed(log: Log, requests: list[Request]) -> Finding | None:
    forced = sum(1 for _ in log.each("forcing full prompt re-processing"))
    turns = _without_asides(requests)
    pairs = [pair for pair in itertools.pairwise(turns) if pair[0].length >= _LEAST_CONVERSATION_TOKENS]
    # A conversation grows, and all of one turn's prompt could have been kept for the next.
    again = [
        (turn, lost)
        for before, turn in pairs
        if turn.length > before.length and (lost := before.length - turn.length + turn.read_tokens) > before.length / 2
    ]
    is_every_turn = len(again) >= max(2, _EVERY_TURN_SHARE * len(pairs))
    if not (is_every_turn or forced > 1 or (forced and len(pairs) <= 2)):
        return None
    tokens = sum(lost for _, lost in again)
    seconds = sum(turn.prompt_seconds * lost / turn.read_tokens for turn, lost in again)
    text = sentences(
        again
        and f"In {len(again):,} of {counted(len(pairs), 'follow-up')} the prompt had grown, as a conversation does, "
        f"yet most of it was read anew: {tokens:,} tokens, which cost about {figure_text(seconds)} s.",
        f"The log says {'once' if forced == 1 else f'{forced:,} times'} that it had to start over: a sliding-window "
        "or recurrent model cannot step back to where the prompts differ. Use --swa-full for a sliding window, or a "
        "recent build with --ctx-checkpoints, and have the client send earlier turns unchanged."
        if forced
        else "Only an unchanged beginning can be reused. Look for a date or other changing text early in the prompt, "
        "a client that rewrites the history or sends cache_prompt: false, or other requests that take the slot "
        "between turns. If these were unrelated requests, nothing is wrong.",
    )
    return Finding(
        "prompt-reprocessed",
        "The prompt is read again on every turn" if is_every_turn else "The prompt is read again",
        text,
        "problem",
        measured={"requests": len(requests) or None, "forced_restarts": forced or None},
        calculated={"turns_read_again": len(again), "tokens_read_again": tokens, "lost_seconds": seconds}
        if again
        else {},
        chart=_chart(turns) if len(turns) > 1 else None,
    )


def _without_asides(requests: list[Request]) -> list[Request]:
    """Chat programs ask for a title or for tags between turns."""
    kept: list[Request] = []
    for index, request in enumerate(requests):
        resumes = kept and any(later.length > kept[-1].length for later in requests[index + 1 : index + 4])
        if not (resumes and request.length < kept[-1].length / 2):
            kept.append(request)
    return kept


def _chart(turns: list[Request]) -> Chart:
    shown = dict(list(enumerate(turns, 1))[-_MOST_BARS:])
    series = [
        Series("Reused", "calculated", [turn.length - turn.read_tokens for turn in shown.values()]),
        Series("Read", "measured", [turn.read_tokens for turn in shown.values()]),
    ]
    return Chart("bars", "Each turn's prompt", "tokens", [f"Turn {number}" for number in shown], series)
