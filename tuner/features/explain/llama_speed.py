"""Where the time of llama.cpp's requests went, and what a shorter time would take."""

from tuner.core.units import duration_text, figure_text
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.llama_requests import Request
from tuner.features.explain.llama_start import Start

_ROUND_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_MOST_BARS = 8
_LEAST_GENERATED = 8  # for a speed worth quoting
_LEVERS = {
    "prompt": "A prompt is bound by arithmetic, so quantising is no cure: a smaller file may read it just as slowly. "
    "What helps is a shorter prompt, reusing a cached one, a model with fewer active parameters, or {hardware}.",
    "generation": "A shorter prompt would change little. What helps is a shorter reply, a smaller quantisation, or "
    "faster memory for the weights.",
    "overhead": "That is neither prompt nor generation: look at loading, sampling, waiting in a queue, and the client.",
}


def time_split(start: Start, requests: list[Request], request_seconds: float | None) -> Finding:
    prompt = sum(request.prompt_seconds for request in requests)
    generation = sum(request.generation_seconds for request in requests)
    read, generated = sum(each.read_tokens for each in requests), sum(each.generated_tokens for each in requests)
    totals = [max(request.seconds, request_seconds or 0) for request in requests]
    parts = {"prompt": prompt, "generation": generation, "overhead": max(0.0, sum(totals) - prompt - generation)}
    most = max(parts, key=parts.__getitem__)
    shares = {f"{name}_share_percent": 100 * seconds / sum(totals) for name, seconds in parts.items()}
    subject = {"prompt": "The prompt", "generation": "Generation", "overhead": "Overhead"}[most]
    has_gpu = start.gpu_weights_mib or start.free_mib or not start.host_weights_mib
    text = sentences(
        f"{subject} took {shares[f'{most}_share_percent']:.1f}% of the time"
        f"{f' over {len(requests):,} requests' * (len(requests) > 1)}: {figure_text(parts[most])} s of "
        f"{figure_text(sum(totals))} s.",
        prompt and f"{read:,} prompt tokens were read at {figure_text(read / prompt)} tokens/s.",
        generation and f"{generated:,} were generated at {figure_text(generated / generation)} tokens/s.",
        _LEVERS[most].format(hardware="a larger -ub on a GPU" if has_gpu else "a GPU"),
    )
    shown = dict(list(enumerate(requests))[-_MOST_BARS:])
    rest = [max(0.0, totals[index] - each.prompt_seconds - each.generation_seconds) for index, each in shown.items()]
    series = [
        Series("Prompt", "measured", [each.prompt_seconds for each in shown.values()]),
        Series("Generation", "measured", [each.generation_seconds for each in shown.values()]),
        Series("Overhead", "calculated", rest),
    ]
    return Finding(
        f"{most}-dominates",
        f"{subject} takes {'most' if parts[most] > sum(totals) / 2 else 'the largest part'} of the time",
        text,
        measured={
            "prompt_tokens": read,
            "prompt_seconds": prompt,
            "prompt_speed_tokens_per_s": read / prompt if prompt else None,
            "generated_tokens": generated,
            "generation_seconds": generation,
            "generation_speed_tokens_per_s": generated / generation if generation else None,
            "total_seconds": sum(totals),
        },
        calculated=shares,
        chart=Chart("bars", "Where the time went", "seconds", [f"Request {index + 1}" for index in shown], series),
    )


def bandwidth(start: Start, requests: list[Request]) -> Finding | None:
    """Only where each token reads every weight once, from one kind of memory."""
    size_mib = start.log.mib("model size =", "file size =") or start.host_weights_mib + start.gpu_weights_mib
    generated, seconds = sum(each.generated_tokens for each in requests), sum(e.generation_seconds for e in requests)
    experts = start.log.integer("n_expert = <int>", r"expert_count \w{3} = <int>")
    is_split = start.gpu_weights_mib and start.host_weights_mib > start.gpu_weights_mib / 4
    if not (size_mib and seconds) or generated < _LEAST_GENERATED or experts or is_split or start.log.has("draft acc"):
        return None
    rate, bits = size_mib / 1024 * generated / seconds, start.log.number(r"\(<number> BPW\)")
    text = sentences(
        f"Each generated token reads all {size_mib / 1024:.2f} GiB of the weights"
        f"{' (if the model is dense, which this excerpt does not say)' * (experts is None)}, so generation already "
        f"streams about {rate:,.{0 if rate >= 10 else 1}f} GiB/s{f' of {bits:.2g}-bit weights' if bits else ''}.",
        "If that is near the memory's bandwidth,",
        "only faster VRAM can speed it up." if start.gpu_weights_mib else "more cores cannot speed it up.",
        bits and bits > 6 and "A smaller quantisation would speed generation up, but not necessarily the prompt.",
        not start.gpu_weights_mib and "`gguf-tuner threads` measures where more threads stop helping.",
    )
    measured = {"weights_gib": size_mib / 1024, "bits_per_weight": bits, "threads": start.number("threads")}
    title = "What generation asks of the memory"
    return Finding("memory-bandwidth", title, text, measured=measured, calculated={"streamed_gib_per_s": rate})


def flash_attention_off(start: Start, requests: list[Request]) -> Finding | None:
    if start.settings.get("flash_attn") != "off":
        return None
    longest = max((request.length for request in requests), default=None)
    compute = max((each.compute_mib for each in start.buffers.values()), default=0) or None
    text = "Flash attention is off. Turning it on (-fa on, or flash_attn=True) shrinks the compute buffer and often "
    text += "speeds up long prompts, on a GPU more surely than on a CPU. Measure it."
    figures = {"longest_prompt_tokens": longest, "compute_buffer_mib": compute}
    return Finding("flash-attention-off", "Flash attention is off", text, measured=figures)


def target(requests: list[Request], target_seconds: float | None) -> Finding | None:
    """For the slowest request. Without a target, a slow one is held against a round time of at most half its own."""
    request = max(requests, key=lambda each: each.seconds)
    goal = target_seconds or max((each for each in _ROUND_SECONDS if each <= request.seconds / 2), default=None)
    if not goal:
        return None
    prompt, generation = request.prompt_seconds, request.generation_seconds
    name = duration_text(goal) if goal == round(goal) else f"{goal:g} s"
    opening = f"The {'slowest ' * (len(requests) > 1)}request took {figure_text(request.seconds)} s."
    measured = {"request_seconds": request.seconds}
    if prompt + generation <= goal:
        is_met = request.seconds <= goal
        text = f"{opening} {'That is' if is_met else 'Without its overhead, it would be'} within {name}."
        return Finding("target-met", f"The speeds suffice for {name}", text, "note", measured, {"target_seconds": goal})
    figures: dict[str, float] = {"target_seconds": goal}
    options, bars = [], {"As logged": (prompt, generation)}
    for part, other, tokens, seconds, fixed in (
        ("prompt", "generation", request.read_tokens, prompt, generation),
        ("generation", "the prompt", request.generated_tokens, generation, prompt),
    ):
        if fixed >= goal:
            options.append(f"{other.capitalize()} alone takes {figure_text(fixed)} s, so no {part} speed is enough.")
        elif tokens:
            rate, factor = tokens / (goal - fixed), seconds / (goal - fixed)
            figures |= {f"needed_{part}_tokens_per_s": rate, f"needed_{part}_gain_times": factor}
            bars[f"Faster {part}"] = (goal - fixed, fixed) if part == "prompt" else (fixed, goal - fixed)
            options.append(
                f"With {other} still taking {figure_text(fixed)} s, {name} would need about {figure_text(rate)} "
                f"{part} tokens/s, {factor:.1f} times today's."
            )
    figures["needed_gain_in_both_times"] = both = (prompt + generation) / goal
    text = sentences(
        opening,
        *options,
        f"Sped up together, both need {both:.1f} times today's speed.",
        not target_seconds and "Give a target time (--target-seconds) for another goal.",
    )
    series = [
        Series(part, "calculated", [bar[index] for bar in bars.values()])
        for index, part in enumerate(("Prompt", "Generation"))
    ]
    chart = Chart("bars", f"What {name} would take", "seconds", list(bars), series, limit=("Target", goal))
    return Finding("target-time", f"What {name} would take", text, "note", measured, figures, chart=chart)
