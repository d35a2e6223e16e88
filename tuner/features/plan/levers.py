"""What would make a request quicker."""

from dataclasses import replace

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH
from tuner.core.workload import Request, Workload
from tuner.features.plan.assumptions import Kind
from tuner.features.plan.figures import Lever, Part, TimedRequest
from tuner.features.plan.purchases import FASTER_PARTS, all_on_gpu
from tuner.features.plan.rounding import rough_text, seconds_text
from tuner.features.plan.sizing import Layout, Sizer
from tuner.features.plan.speed import Speedometer
from tuner.predict.speed_model import PHASES

_WORTH_NAMING = 0.95  # of the time as it is
_DOMINATES = 0.6
_UBATCHES = (1024, 2048, 4096, 8192)
_SUBJECTS: dict[Part, str] = {
    "prompt": "Reading the prompt",
    "generation": "Generating the reply",
    "overhead": "Overhead, which even a very short prompt pays,",
}


def levers(sizer: Sizer, speedometer: Speedometer, request: Request, may_retune: bool) -> list[Lever]:
    """Those that cost nothing come first, and within each kind the most helpful."""
    layout = sizer.lay_out()

    def seconds(of: Request = request, on: Layout = layout, faster: Kind | None = None) -> float:
        parts = (speedometer.times(on.setup, on.config, phase, [of], faster) for phase in PHASES)
        return sum(float(times.seconds[0]) for times in parts)

    reply, prompt, new = (max(1, n) for n in (request.gen // 2, request.prompt // 2, request.prompt // 10))
    reused = replace(request, cached=request.cached + request.prompt - new, prompt=new)
    free = [
        Lever(
            "shorter_reply", f"A reply of {reply:,} tokens, by asking for less", seconds(replace(request, gen=reply))
        ),
        Lever("shorter_prompt", f"A prompt of {prompt:,} tokens", seconds(replace(request, prompt=prompt))),
        Lever(
            "cached_prompt",
            "Keeping the first nine tenths of each prompt the same, so that they are cached",
            seconds(reused),
        ),
    ]
    tokens, ubatch = request.prompt * layout.setup.workload.users, layout.config.ubatch or DEFAULT_UBATCH
    sizes = [size for size in _UBATCHES if may_retune and ubatch < size < 2 * tokens]
    larger = (sizer.unfixed().with_knobs(ubatch=size, batch=max(size, DEFAULT_BATCH)).lay_out() for size in sizes)
    if timed := [(seconds(on=each), each) for each in larger if each.fits]:
        least, best = min(timed, key=lambda pair: pair[0])
        flags = replace(best.config.placement(), ubatch=best.config.ubatch, batch=best.config.batch).describe()
        free.append(Lever("larger_ubatch", f"A larger micro-batch ({flags}), which tuning would check", least))

    bought = [Lever(*words, seconds(faster=kind)) for kind, words in FASTER_PARTS.items()]
    bought = [min(bought, key=lambda lever: lever.seconds)]
    if layout.in_ram_mib and (whole := all_on_gpu(sizer)):
        bought.append(Lever("vram", "Enough VRAM to hold everything", seconds(on=whole)))
    enough = _WORTH_NAMING * seconds()
    ranked = (lever for group in (free, bought) for lever in sorted(group, key=lambda lever: lever.seconds))
    return [lever for lever in ranked if lever.seconds < enough]


def verdict(
    workload: Workload, asked: TimedRequest, shortest: TimedRequest, dominant: Part, is_sure: bool, even_at: int | None
) -> str:
    total, share = asked.total, asked.parts[dominant] / asked.total.value
    request, crowd = workload.requests[0], f" for each of {workload.users} users at once" * (workload.users > 1)
    text = (
        f"With {request.prompt:,} tokens in and {request.gen:,} out{crowd}, a request is predicted to take about "
        f"{seconds_text(total.value)} ({rough_text(total.low)} to {rough_text(total.high)}). "
        f"{_SUBJECTS[dominant]} takes {share:.0%} of that."
    )
    least, lever = seconds_text(shortest.total.value), f"the lever is {'' if is_sure else 'probably '}"
    if share < _DOMINATES:
        return f"{text} No part dominates, so prompt and reply are both levers. With no prompt it would take {least}."
    if dominant == "prompt":
        even = f" Below about {rough_text(even_at)} tokens, generation takes over." if even_at else ""
        return f"{text} So {lever}the prompt: send less of it, reuse it, or read it faster.{even}"
    if dominant == "overhead":
        return f"{text} A shorter prompt hardly helps: {lever}how fast one pass gets through the weights."
    even = f" The prompt takes as long only at about {rough_text(even_at)} tokens." if even_at else ""
    return (
        f"{text} With no prompt at all it would still take {least}, so {lever}the reply: make it shorter, "
        f"or generate it faster.{even}"
    )
