"""What vLLM's throughput lines show, and what they cannot show without a request's time."""

from tuner.core.log_text import LogText
from tuner.core.units import counted, figure_text
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.vllm_windows import Burst, bursts_of, read_windows, window_seconds

_MOST_LISTED = 6
_LEAST_REPLY = 8  # tokens
_LEAST_PROMPT_RATIO = 2.5  # between two requests, for their equal times to say anything
_FASTER_GENERATION = "Ask for a shorter reply, stream it, or speed generation up: a smaller or quantised model, "
_FASTER_GENERATION += "speculative decoding, or a GPU with faster memory."


def read_vllm(log: LogText, request_seconds: float | None) -> list[Finding]:
    engines = read_windows(log)
    if not engines:
        return []
    seconds, source = window_seconds(log, engines[0])
    bursts = [burst for windows in engines for burst in bursts_of(windows, seconds)]
    listed = dict(list(enumerate(bursts, 1))[-_MOST_LISTED:])
    findings = [_averages(seconds, source, listed, len(bursts)), *(_burst(*each) for each in listed.items())]
    if waiting := max(window.waiting for windows in engines for window in windows):
        text = f"Up to {counted(waiting, 'request')} waited for a turn, which adds to the time that users see. "
        text += "If the KV cache was nearly full then, memory is the limit; otherwise raise --max-num-seqs."
        findings.append(Finding("queue", "Requests had to wait", text, "problem", {"most_waiting": waiting}))
    requests = [burst for burst in bursts if burst.is_one_request and burst.prompt_tokens and burst.generated_tokens]
    if request_seconds is None:
        text = "These lines do not say how long a request took, so they cannot show where its time went. Time one "
        text += "from the client, and give that as the request time (--request-seconds)."
        return [*findings, Finding("needs-request-time", "The request time is missing", text)]
    return [_split(requests, request_seconds), *findings]


def _averages(seconds: float, source: str, listed: dict[int, Burst], count: int) -> Finding:
    text = sentences(
        f"Each throughput is an average over a {seconds:g}-second logging window ({source}), idle time included.",
        f"It is not a speed: multiplied by {seconds:g}, it is a count of tokens.",
        "So a shorter prompt shows a lower prompt throughput even if it was read just as fast.",
        count > len(listed) and f"The last {len(listed)} of {count:,} busy spells follow.",
        not count and "The server was idle throughout.",
    )
    series = [
        Series("Prompt", "calculated", [burst.prompt_tokens for burst in listed.values()]),
        Series("Generated", "calculated", [burst.generated_tokens for burst in listed.values()]),
    ]
    labels = [_name(*each) for each in listed.items()]
    chart = Chart("bars", "Tokens behind the averages", "tokens", labels, series) if listed else None
    title = "The throughputs are averages, not speeds"
    return Finding("window-averages", title, text, calculated={"window_seconds": seconds}, chart=chart)


def _name(number: int, burst: Burst) -> str:
    return f"Request {number}" if burst.is_one_request else f"Busy spell {number}"


def _burst(number: int, burst: Burst) -> Finding:
    rate, is_alone = burst.steady_rate, burst.most_running <= 1
    text = sentences(
        f"About {burst.prompt_tokens:,} prompt tokens, and {'at least' if burst.is_unfinished else 'about'} "
        f"{burst.generated_tokens:,} generated.",
        burst.is_unfinished and "It was still running when the line was written.",
        not is_alone and f"Up to {burst.most_running} requests ran at once, and these are their sums.",
        rate
        and f"Whole windows were spent generating, and their average is a real speed: {figure_text(rate)} tokens/s"
        f"{'' if is_alone else ' for all users together'}.",
    )
    generated = "least_generated_tokens" if burst.is_unfinished else "generated_tokens"
    return Finding(
        "window-tokens",
        _name(number, burst),
        text,
        measured={"windows": len(burst.windows), "steady_generation_tokens_per_s": rate},
        calculated={"prompt_tokens": burst.prompt_tokens, generated: burst.generated_tokens},
    )


def _split(requests: list[Burst], seconds: float) -> Finding:
    if any(max(len(each.windows) - 2, 0) * each.window_seconds > seconds for each in requests):
        return _undecided(seconds, "The log shows a request running for longer than that.")
    if steady := next((each for each in reversed(requests) if each.steady_rate and not each.is_unfinished), None):
        return _split_by_speed(steady, seconds)
    by_prompt = sorted(requests, key=lambda each: each.prompt_tokens)
    if not requests or by_prompt[-1].prompt_tokens < _LEAST_PROMPT_RATIO * by_prompt[0].prompt_tokens:
        return _undecided(seconds, "That needs two lone requests with prompts of very different lengths.")
    if by_prompt[0].generated_tokens < _LEAST_REPLY:
        return _undecided(seconds, "The reply is too short to account for it, so look at the client, network or queue.")
    return _split_by_comparison(by_prompt[-1], by_prompt[0], seconds)


def _undecided(seconds: float, reason: str) -> Finding:
    text = f"A request time of {seconds:g} s cannot be split into prompt and generation here. {reason} "
    text += "`gguf-tuner probe URL` measures the time to the first token."
    return Finding("split-unknown", "The time cannot be split", text, measured={"request_seconds": seconds})


def _split_by_speed(request: Burst, seconds: float) -> Finding:
    generation = min(seconds, request.generated_tokens / (request.steady_rate or 1))
    dominates = generation > seconds / 2
    text = sentences(
        f"At the steady speed, {request.generated_tokens:,} tokens take {figure_text(generation)} s of {seconds:g} s.",
        f"Generation dominates. {_FASTER_GENERATION}" if dominates else "The rest is the prompt, and waiting.",
    )
    parts = {"Prompt and waiting": seconds - generation, "Generation": generation}
    series = [Series(name, "calculated", [value]) for name, value in parts.items()]
    return Finding(
        *(("generation-dominates", "Generation dominates") if dominates else ("time-split", "Where the time went")),
        text,
        measured={"request_seconds": seconds},
        calculated={"generation_seconds": generation, "generation_share_percent": 100 * generation / seconds},
        chart=Chart("bars", "Where the time went", "seconds", [f"{request.prompt_tokens:,}-token prompt"], series),
    )


def _split_by_comparison(long: Burst, short: Burst, seconds: float) -> Finding:
    """Whatever one request did, it did within the time, which bounds what the other's share can have cost."""
    most_prompt = seconds * short.prompt_tokens / long.prompt_tokens
    most_generation = seconds * (1 if short.is_unfinished else min(1, short.generated_tokens / long.generated_tokens))
    opening = (
        f"A prompt of {long.prompt_tokens:,} tokens was read within {seconds:g} s, so one of {short.prompt_tokens:,} "
        f"takes at most {figure_text(most_prompt)} s. Yet that request took {seconds:g} s too."
    )
    measured, bound = {"request_seconds": seconds}, {"short_prompt_at_most_seconds": most_prompt}
    if (overhead := seconds - most_prompt - most_generation) > seconds / 3:
        text = f"{opening} Its reply accounts for at most {figure_text(most_generation)} s, so at least "
        text += f"{figure_text(overhead)} s went elsewhere. Look at the client, the network and any proxy or queue."
        figures = bound | {"overhead_at_least_seconds": overhead}
        return Finding("overhead-dominates", "The time goes outside the model", text, "note", measured, figures)

    # Two requests, and two unknowns: the time for a prompt token, and for a generated one.
    extra = max(0, short.generated_tokens - long.generated_tokens)
    divisor = long.prompt_tokens * short.generated_tokens - short.prompt_tokens * long.generated_tokens
    prompts = [seconds * extra / divisor * each.prompt_tokens if extra else 0.0 for each in (long, short)]
    rate = short.generated_tokens / (seconds - prompts[1])
    is_both = prompts[0] < seconds / 2
    text = sentences(
        opening,
        f"So generation dominates{'' if is_both else ' it'}, and cutting the prompt further cannot help.",
        f"With no other overhead, both times fit about {figure_text(rate)} generated tokens/s, and "
        f"{f'{figure_text(prompts[0])} s' if extra else 'next to no time'} for the long prompt.",
        short.is_unfinished and "Both are higher if the unfinished reply ran on for long.",
        _FASTER_GENERATION,
    )
    series = [
        Series("Prompt", "predicted", prompts),
        Series("Generation", "predicted", [seconds - prompt for prompt in prompts]),
    ]
    labels = [f"{each.prompt_tokens:,}-token prompt" for each in (long, short)]
    return Finding(
        "generation-dominates",
        "Generation dominates" if is_both else "Generation dominates the short request",
        text,
        measured=measured,
        calculated=bound,
        predicted={
            "generation_tokens_per_s": rate,
            "long_prompt_seconds": prompts[0],
            "generation_share_percent": 100 * (1 - prompts[0] / seconds),
        },
        chart=Chart("bars", "Where the time went", "seconds", labels, series),
    )
