"""Findings on vLLM's throughput lines, and on what they cannot show without a request's time."""

from tuner.core.log_text import LogText
from tuner.core.units import counted, figure_text
from tuner.features.explain.findings import Chart, Finding, Series
from tuner.features.explain.vllm_log import BusySpell, busy_spells, read_windows, window_length

_MOST_LISTED = 6
_LEAST_REPLY_TOKENS = 8
_LEAST_PROMPT_RATIO = 2.5  # between two requests, for their equal times to say anything
_FASTER_GENERATION = (
    "Ask for a shorter reply, stream it, or speed generation up: a smaller or quantised model, "
    "speculative decoding, or a GPU with faster memory."
)
_NEEDS_REQUEST_TIME = Finding(
    "needs-request-time",
    "The request time is missing",
    "These lines do not say how long a request took, so they cannot show where its time went. Time one "
    "from the client, and give that as the request time (--request-seconds).",
)


def read_vllm(log: LogText, request_seconds: float | None) -> list[Finding]:
    engines = read_windows(log)
    if not engines:
        return []
    window_seconds, how_known = window_length(log, engines[0])
    spells = [spell for windows in engines for spell in busy_spells(windows, window_seconds)]
    listed = {_name(number, spell): spell for number, spell in list(enumerate(spells, 1))[-_MOST_LISTED:]}

    findings = [_averages(window_seconds, how_known, listed, len(spells))]
    findings += [_spell_tokens(name, spell) for name, spell in listed.items()]
    if most_waiting := max(window.waiting for windows in engines for window in windows):
        findings.append(_queue(most_waiting))
    if request_seconds is None:
        return [*findings, _NEEDS_REQUEST_TIME]
    requests = [spell for spell in spells if spell.is_one_request and spell.prompt_tokens and spell.generated_tokens]
    return [_time_split(requests, request_seconds), *findings]


def _name(number: int, spell: BusySpell) -> str:
    return f"Request {number}" if spell.is_one_request else f"Busy spell {number}"


def _averages(window_seconds: float, how_known: str, listed: dict[str, BusySpell], spell_count: int) -> Finding:
    sentences = [
        f"Each throughput is an average over a {window_seconds:g}-second logging window ({how_known}), idle time "
        "included.",
        f"It is not a speed: multiplied by {window_seconds:g}, it is a count of tokens.",
        "So a shorter prompt shows a lower prompt throughput even if it was read just as fast.",
    ]
    if spell_count > len(listed):
        sentences.append(f"The last {len(listed)} of {spell_count:,} busy spells follow.")
    if not spell_count:
        sentences.append("The server was idle throughout.")
    series = [
        Series("Prompt", "calculated", [spell.prompt_tokens for spell in listed.values()]),
        Series("Generated", "calculated", [spell.generated_tokens for spell in listed.values()]),
    ]
    return Finding(
        "window-averages",
        "The throughputs are averages, not speeds",
        " ".join(sentences),
        calculated={"window_seconds": window_seconds},
        chart=Chart("bars", "Tokens behind the averages", "tokens", list(listed), series) if listed else None,
    )


def _spell_tokens(name: str, spell: BusySpell) -> Finding:
    is_shared = spell.most_running > 1
    roughly = "at least" if spell.is_unfinished else "about"
    sentences = [f"About {spell.prompt_tokens:,} prompt tokens, and {roughly} {spell.generated_tokens:,} generated."]
    if spell.is_unfinished:
        sentences.append("It was still running when the line was written.")
    if is_shared:
        sentences.append(f"Up to {spell.most_running} requests ran at once, and these are their sums.")
    if spell.steady_rate:
        for_whom = " for all users together" if is_shared else ""
        sentences.append(
            "Whole windows were spent generating, and their average is a real speed: "
            f"{figure_text(spell.steady_rate)} tokens/s{for_whom}."
        )
    generated_name = "least_generated_tokens" if spell.is_unfinished else "generated_tokens"
    return Finding(
        "window-tokens",
        name,
        " ".join(sentences),
        measured={"windows": len(spell.windows), "steady_generation_tokens_per_s": spell.steady_rate},
        calculated={"prompt_tokens": spell.prompt_tokens, generated_name: spell.generated_tokens},
    )


def _queue(most_waiting: int) -> Finding:
    return Finding(
        "queue",
        "Requests had to wait",
        f"Up to {counted(most_waiting, 'request')} waited for a turn, which adds to the time that users see. "
        "If the KV cache was nearly full then, memory is the limit; otherwise raise --max-num-seqs.",
        "problem",
        measured={"most_waiting": most_waiting},
    )


def _time_split(requests: list[BusySpell], seconds: float) -> Finding:
    """Splits the time that each of these lone requests took into prompt and generation, if the log allows it."""
    if any(request.least_seconds > seconds for request in requests):
        return _split_unknown(seconds, "The log shows a request running for longer than that.")
    for request in reversed(requests):
        if request.steady_rate and not request.is_unfinished:
            return _split_by_speed(request, request.steady_rate, seconds)
    by_prompt = sorted(requests, key=lambda request: request.prompt_tokens)
    if not requests or by_prompt[-1].prompt_tokens < _LEAST_PROMPT_RATIO * by_prompt[0].prompt_tokens:
        return _split_unknown(seconds, "That needs two lone requests with prompts of very different lengths.")
    short, long = by_prompt[0], by_prompt[-1]
    if short.generated_tokens < _LEAST_REPLY_TOKENS:
        reason = "The reply is too short to account for it, so look at the client, network or queue."
        return _split_unknown(seconds, reason)
    return _split_by_comparison(long, short, seconds)


def _split_unknown(seconds: float, reason: str) -> Finding:
    return Finding(
        "split-unknown",
        "The time cannot be split",
        f"A request time of {seconds:g} s cannot be split into prompt and generation here. {reason} "
        "`gguf-tuner probe URL` measures the time to the first token.",
        measured={"request_seconds": seconds},
    )


def _split_by_speed(request: BusySpell, rate: float, seconds: float) -> Finding:
    generation = min(seconds, request.generated_tokens / rate)
    text = (
        f"At the steady speed, {request.generated_tokens:,} tokens take {figure_text(generation)} s of {seconds:g} s."
    )
    if generation > seconds / 2:
        finding_id, title = "generation-dominates", "Generation dominates"
        text += f" Generation dominates. {_FASTER_GENERATION}"
    else:
        finding_id, title = "time-split", "Where the time went"
        text += " The rest is the prompt, and waiting."
    series = [
        Series("Prompt and waiting", "calculated", [seconds - generation]),
        Series("Generation", "calculated", [generation]),
    ]
    return Finding(
        finding_id,
        title,
        text,
        measured={"request_seconds": seconds},
        calculated={"generation_seconds": generation, "generation_share_percent": 100 * generation / seconds},
        chart=Chart("bars", "Where the time went", "seconds", [f"{request.prompt_tokens:,}-token prompt"], series),
    )


def _split_by_comparison(long: BusySpell, short: BusySpell, seconds: float) -> Finding:
    """Compares two requests that took the same time with a long and a short prompt."""
    # The long request did all its work within the time, which limits what the short one's work can have cost.
    most_for_prompt = seconds * short.prompt_tokens / long.prompt_tokens
    most_for_reply = seconds
    if not short.is_unfinished:
        most_for_reply *= min(1, short.generated_tokens / long.generated_tokens)
    least_overhead = seconds - most_for_prompt - most_for_reply
    opening = (
        f"A prompt of {long.prompt_tokens:,} tokens was read within {seconds:g} s, so one of {short.prompt_tokens:,} "
        f"takes at most {figure_text(most_for_prompt)} s. Yet that request took {seconds:g} s too."
    )
    if least_overhead > seconds / 3:
        return Finding(
            "overhead-dominates",
            "The time goes outside the model",
            f"{opening} Its reply accounts for at most {figure_text(most_for_reply)} s, so at least "
            f"{figure_text(least_overhead)} s went elsewhere. Look at the client, the network and any proxy or queue.",
            measured={"request_seconds": seconds},
            calculated={"short_prompt_at_most_seconds": most_for_prompt, "overhead_at_least_seconds": least_overhead},
        )

    per_prompt_token = _seconds_per_prompt_token(long, short, seconds)
    long_prompt = per_prompt_token * long.prompt_tokens
    short_prompt = per_prompt_token * short.prompt_tokens
    rate = short.generated_tokens / (seconds - short_prompt)
    dominates_both = long_prompt < seconds / 2
    dominates = "dominates" if dominates_both else "dominates it"
    long_prompt_text = f"{figure_text(long_prompt)} s" if long_prompt else "next to no time"
    sentences = [
        opening,
        f"So generation {dominates}, and cutting the prompt further cannot help.",
        f"With no other overhead, both times fit about {figure_text(rate)} generated tokens/s, and "
        f"{long_prompt_text} for the long prompt.",
    ]
    if short.is_unfinished:
        sentences.append("Both are higher if the unfinished reply ran on for long.")
    sentences.append(_FASTER_GENERATION)

    labels = [f"{request.prompt_tokens:,}-token prompt" for request in (long, short)]
    series = [
        Series("Prompt", "predicted", [long_prompt, short_prompt]),
        Series("Generation", "predicted", [seconds - long_prompt, seconds - short_prompt]),
    ]
    return Finding(
        "generation-dominates",
        "Generation dominates" if dominates_both else "Generation dominates the short request",
        " ".join(sentences),
        measured={"request_seconds": seconds},
        calculated={"short_prompt_at_most_seconds": most_for_prompt},
        predicted={
            "generation_tokens_per_s": rate,
            "long_prompt_seconds": long_prompt,
            "generation_share_percent": 100 * (1 - long_prompt / seconds),
        },
        chart=Chart("bars", "Where the time went", "seconds", labels, series),
    )


def _seconds_per_prompt_token(long: BusySpell, short: BusySpell, seconds: float) -> float:
    """Solves the two requests' equations for their two unknowns, the times of a prompt token and a generated one."""
    extra_generated = short.generated_tokens - long.generated_tokens
    if extra_generated <= 0:
        return 0.0
    determinant = long.prompt_tokens * short.generated_tokens - short.prompt_tokens * long.generated_tokens
    return seconds * extra_generated / determinant
