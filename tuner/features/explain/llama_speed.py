"""Findings on where the time of requests went, whether drafts pay, and what a shorter time would take."""

from collections.abc import Sequence

from tuner.core.units import duration_text, figure_text
from tuner.features.explain.findings import Chart, Finding, Series
from tuner.features.explain.pasted_log import quote_of
from tuner.features.explain.starts import Evidence, Start
from tuner.llamacpp.log import LlamaLog
from tuner.llamacpp.log.timings import LoggedRequest

_ROUND_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_MOST_BARS = 8
_LEAST_GENERATED_TOKENS = 8  # fewer give no speed worth quoting
_MOST_HOST_SHARE = 0.25  # of the GPU's weights; embeddings stay in RAM even when every layer is offloaded
_MANY_BITS_PER_WEIGHT = 6
_SUBJECTS = {"prompt": "The prompt", "generation": "Generation", "overhead": "Overhead"}
_ADVICE = {
    "prompt": "A prompt is bound by arithmetic, so quantising is no cure: a smaller file may read it just as slowly. "
    "What helps is a shorter prompt, reusing a cached one, a model with fewer active parameters, or {hardware}.",
    "generation": "A shorter prompt would change little. What helps is a shorter reply, a smaller quantisation, or "
    "faster memory for the weights.",
    "overhead": "That is neither prompt nor generation: look at loading, sampling, waiting in a queue, and the client.",
}
_OLLAMA_ADVICE = {
    "prompt": "`ollama ps` shows whether the model is wholly on the GPU.",
    "generation": "`ollama ps` shows whether the model is wholly on the GPU; if it is not, lower num_ctx.",
    "overhead": "If it is the load duration, keep the model loaded with keep_alive or OLLAMA_KEEP_ALIVE.",
}
# Each of these gives the tokens of one request, or of one stretch of time.
_DRAFT_COUNTS = (
    r"\( ?(?P<accepted><int>) accepted / ?(?P<drafted><int>) generated\)",
    r'"draft_n": ?(?P<drafted><int>), ?"draft_n_accepted": ?(?P<accepted><int>)',
    r"n_drafted = (?P<drafted><int>) n_accept = (?P<accepted><int>)",
    r"Accepted: (?P<accepted><int>) tokens, Drafted: (?P<drafted><int>) tokens",
    r'"total_draft_tokens_count": ?(?P<drafted><int>), ?"accepted_draft_tokens_count": ?(?P<accepted><int>)',
    r"Accepted (?P<accepted><int>)/(?P<drafted><int>) draft tokens",
)
_DRAFT_TOTALS = r"#gen tokens = (?P<drafted><int>), #acc tokens = (?P<accepted><int>)"  # since the server started
_POOR_ACCEPTANCE = 0.35
_LEAST_DRAFTED_TOKENS = 64
_LEAST_DRAFTED_SHARE = 0.5  # of the generated tokens; a drafter that seldom drafts costs little when it is wrong


def drafts(start: Start) -> Evidence | None:
    """Counts the drafted tokens, and says whether too many of them were thrown away."""
    matches = next(filter(None, map(start.matches, _DRAFT_COUNTS)), start.matches(_DRAFT_TOTALS)[-1:])
    accepted = sum(int(match["accepted"]) for match in matches)
    drafted = sum(int(match["drafted"]) for match in matches)
    generated = sum(request.generated_tokens for request in start.llama.requests)
    if not drafted:
        return None
    drafts_much = drafted >= max(_LEAST_DRAFTED_TOKENS, _LEAST_DRAFTED_SHARE * generated)
    is_poor = drafts_much and accepted < _POOR_ACCEPTANCE * drafted
    draft_length = start.log.integer("n_max ?= ?<int>", "-(?:draft-n-max|draft-max) <int>")
    return Evidence(
        quote_of(matches[0]),
        measured={"accepted_tokens": accepted, "drafted_tokens": drafted, "draft_length": draft_length},
        calculated={"acceptance_percent": 100 * accepted / drafted},
        words={"is_poor": is_poor, "is_fair": not is_poor},
    )


def time_split(
    start: Start, requests: Sequence[LoggedRequest], request_seconds: float | None, with_advice: bool
) -> Finding:
    """Splits the requests' time into prompt, generation and overhead. `request_seconds` is what the client saw."""
    read_tokens = sum(request.read_tokens for request in requests)
    generated_tokens = sum(request.generated_tokens for request in requests)
    prompt_seconds = sum(request.prompt_seconds for request in requests)
    generation_seconds = sum(request.generation_seconds for request in requests)
    durations = [max(request.seconds, request_seconds or 0) for request in requests]
    total_seconds = sum(durations)
    prompt_speed = read_tokens / prompt_seconds if prompt_seconds else None
    generation_speed = generated_tokens / generation_seconds if generation_seconds else None

    seconds = {
        "prompt": prompt_seconds,
        "generation": generation_seconds,
        "overhead": max(0.0, total_seconds - prompt_seconds - generation_seconds),
    }
    percent = {part: 100 * seconds[part] / total_seconds for part in seconds}
    largest = max(seconds, key=lambda part: seconds[part])

    scope = f" over {len(requests):,} requests" if len(requests) > 1 else ""
    sentences = [
        f"{_SUBJECTS[largest]} took {percent[largest]:.1f}% of the time{scope}: "
        f"{figure_text(seconds[largest])} s of {figure_text(total_seconds)} s."
    ]
    if prompt_speed is not None:
        sentences.append(f"{read_tokens:,} prompt tokens were read at {figure_text(prompt_speed)} tokens/s.")
    if generation_speed is not None:
        sentences.append(f"{generated_tokens:,} were generated at {figure_text(generation_speed)} tokens/s.")
    if with_advice:
        sentences.append(_advice(start, largest))

    how_much = "most" if seconds[largest] > total_seconds / 2 else "the largest part"
    return Finding(
        f"{largest}-dominates",
        f"{_SUBJECTS[largest]} takes {how_much} of the time",
        " ".join(sentences),
        measured={
            "prompt_tokens": read_tokens,
            "prompt_seconds": prompt_seconds,
            "prompt_speed_tokens_per_s": prompt_speed,
            "generated_tokens": generated_tokens,
            "generation_seconds": generation_seconds,
            "generation_speed_tokens_per_s": generation_speed,
            "total_seconds": total_seconds,
        },
        calculated={f"{part}_share_percent": share for part, share in percent.items()},
        chart=_time_chart(requests, durations),
    )


def _advice(start: Start, part: str) -> str:
    log = start.llama
    hardware = f"a larger {start.program.words['ubatch']} on a GPU"
    if not (log.gpu_weights_mib or log.free_mib) and (log.host_weights_mib or start.program.name == "ollama"):
        hardware = "a GPU"
    advice = _ADVICE[part].format(hardware=hardware)
    return f"{advice} {_OLLAMA_ADVICE[part]}" if start.program.name == "ollama" else advice


def _time_chart(requests: Sequence[LoggedRequest], durations: list[float]) -> Chart:
    labels = [f"Request {number}" for number in range(1, len(requests) + 1)][-_MOST_BARS:]
    shown = requests[-_MOST_BARS:]
    overheads = [
        max(0.0, duration - request.prompt_seconds - request.generation_seconds)
        for request, duration in zip(shown, durations[-_MOST_BARS:], strict=True)
    ]
    series = [
        Series("Prompt", "measured", [request.prompt_seconds for request in shown]),
        Series("Generation", "measured", [request.generation_seconds for request in shown]),
        Series("Overhead", "calculated", overheads),
    ]
    return Chart("bars", "Where the time went", "seconds", labels, series)


def memory_bandwidth(log: LlamaLog, threads: int | None) -> Finding | None:
    """Works out the bandwidth that generation uses, if each token reads every weight once from one kind of memory."""
    model = log.model
    weights_gib = (model.size_mib or log.host_weights_mib + log.gpu_weights_mib) / 1024
    tokens = sum(request.generated_tokens for request in log.requests)
    seconds = sum(request.generation_seconds for request in log.requests)
    if not weights_gib or not seconds or tokens < _LEAST_GENERATED_TOKENS:
        return None
    is_partly_offloaded = log.gpu_weights_mib and log.host_weights_mib > _MOST_HOST_SHARE * log.gpu_weights_mib
    if model.experts or is_partly_offloaded or log.uses_draft_model:
        return None

    gib_per_s = weights_gib * tokens / seconds
    bits = model.bits_per_weight
    caveat = " (if the model is dense, which this excerpt does not say)" if model.experts is None else ""
    rate = f"{gib_per_s:,.0f}" if gib_per_s >= 10 else f"{gib_per_s:.1f}"
    precision = f" of {bits:.2g}-bit weights" if bits else ""
    conclusion = "only faster VRAM can speed it up" if log.gpu_weights_mib else "more cores cannot speed it up"
    sentences = [
        f"Each generated token reads all {weights_gib:.2f} GiB of the weights{caveat}, so generation already "
        f"streams about {rate} GiB/s{precision}.",
        f"If that is near the memory's bandwidth, {conclusion}.",
    ]
    if bits and bits > _MANY_BITS_PER_WEIGHT:
        sentences.append("A smaller quantisation would speed generation up, but not necessarily the prompt.")
    if not log.gpu_weights_mib:
        sentences.append("`gguf-tuner threads` measures where more threads stop helping.")
    return Finding(
        "memory-bandwidth",
        "What generation asks of the memory",
        " ".join(sentences),
        measured={"weights_gib": weights_gib, "bits_per_weight": bits, "threads": threads},
        calculated={"streamed_gib_per_s": gib_per_s},
    )


def flash_attention_off(start: Start) -> Finding:
    log = start.llama
    longest_prompt = max((request.prompt_length for request in log.requests), default=None)
    compute_mib = max((sizes.compute_mib for sizes in log.buffers.values()), default=0)
    return Finding(
        "flash-attention-off",
        "Flash attention is off",
        f"Flash attention is off. Turning it on ({start.program.words['flash_attention']}) shrinks the compute buffer "
        "and often speeds up long prompts, on a GPU more surely than on a CPU. Measure it.",
        measured={"longest_prompt_tokens": longest_prompt, "compute_buffer_mib": compute_mib or None},
    )


def target_time(requests: Sequence[LoggedRequest], target_seconds: float | None) -> Finding | None:
    """Says what the slowest request would need to meet the target.

    Without a target, it takes the longest round time that is at most half of the request's own.
    """
    request = max(requests, key=lambda request: request.seconds)
    round_times = [seconds for seconds in _ROUND_SECONDS if seconds <= request.seconds / 2]
    goal = target_seconds or max(round_times, default=None)
    if not goal:
        return None
    subject = "The slowest request" if len(requests) > 1 else "The request"
    opening = f"{subject} took {figure_text(request.seconds)} s."
    if request.prompt_seconds + request.generation_seconds > goal:
        return _target_missed(request, goal, opening, is_goal_given=bool(target_seconds))

    verdict = "That is" if request.seconds <= goal else "Without its overhead, it would be"
    return Finding(
        "target-met",
        f"The speeds suffice for {_goal_text(goal)}",
        f"{opening} {verdict} within {_goal_text(goal)}.",
        measured={"request_seconds": request.seconds},
        calculated={"target_seconds": goal},
    )


def _target_missed(request: LoggedRequest, goal: float, opening: str, is_goal_given: bool) -> Finding:
    seconds = {"prompt": request.prompt_seconds, "generation": request.generation_seconds}
    tokens = {"prompt": request.read_tokens, "generation": request.generated_tokens}
    sentences = [opening]
    figures = {"target_seconds": goal}
    bars = {"As logged": seconds}
    for part, other in (("prompt", "generation"), ("generation", "prompt")):
        other_name = _SUBJECTS[other]
        other_time = f"{figure_text(seconds[other])} s"
        allowed_seconds = goal - seconds[other]
        if allowed_seconds <= 0:
            sentences.append(f"{other_name} alone takes {other_time}, so no {part} speed is enough.")
        elif tokens[part]:
            speed = tokens[part] / allowed_seconds
            gain = seconds[part] / allowed_seconds
            figures[f"needed_{part}_tokens_per_s"] = speed
            figures[f"needed_{part}_gain_times"] = gain
            bars[f"Faster {part}"] = seconds | {part: allowed_seconds}
            sentences.append(
                f"With {other_name.lower()} still taking {other_time}, {_goal_text(goal)} would need about "
                f"{figure_text(speed)} {part} tokens/s, {gain:.1f} times today's."
            )

    gain_in_both = (seconds["prompt"] + seconds["generation"]) / goal
    figures["needed_gain_in_both_times"] = gain_in_both
    sentences.append(f"Sped up together, both need {gain_in_both:.1f} times today's speed.")
    if not is_goal_given:
        sentences.append("Give a target time (--target-seconds) for another goal.")

    title = f"What {_goal_text(goal)} would take"
    series = [Series(part.capitalize(), "calculated", [bar[part] for bar in bars.values()]) for part in seconds]
    return Finding(
        "target-time",
        title,
        " ".join(sentences),
        measured={"request_seconds": request.seconds},
        calculated=figures,
        chart=Chart("bars", title, "seconds", list(bars), series, limit=("Target", goal)),
    )


def _goal_text(seconds: float) -> str:
    return duration_text(seconds) if seconds == round(seconds) else f"{seconds:g} s"
