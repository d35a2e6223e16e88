"""The verdict, and the findings in words."""

from collections.abc import Iterator, Sequence

from tuner.core.units import figure_text
from tuner.features.probe.figures import Finding, Level, Stall
from tuner.features.probe.plan import FEW_USERS
from tuner.measure import batching
from tuner.measure.batching import Verdict

_TOOK_TURNS = 0.4  # of the time spent streaming. With less, replies can miss each other by chance
_A_STALL = 3  # times the usual
_SETTINGS = "--parallel in llama-server, OLLAMA_NUM_PARALLEL, --max-num-seqs in vLLM, --max-batch-size in MAX Serve"
_ONE_AT_A_TIME = "Serial: the server answers one request at a time."
_CUT_OFF = (
    "It cuts off a reply when another request arrives. llama-cpp-python's server does that by default; with "
    "--interrupt_requests false it queues them instead. It never batches: llama-server does, with --parallel."
)


def seconds_text(seconds: float) -> str:
    return f"{figure_text(seconds)} s" if seconds >= 0.1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def judge(levels: Sequence[Level]) -> tuple[Verdict | None, str, list[Finding]]:
    """From the levels of the shortest prompt, by rising users. Gives the verdict, a headline and the evidence."""
    cut = [level for level in levels if _count(level, "cut off") >= max(1, level.users - 1) * len(level.rounds)]
    shared = [level for level in levels if level.users > 1 and level.gain is not None and _served(level) > 1]
    width = max((level.at_once or 0 for level in shared), default=0)
    if cut and cut[0].users > 1 and width < 2:
        return "serial", _ONE_AT_A_TIME, [Finding("cuts-off", _CUT_OFF)]
    if not shared:
        return None, "No verdict: too few replies came whole, alone and together, to compare.", []
    # Users beyond the server's slots only queue, which says nothing about those that it serves together.
    level = next((each for each in reversed(shared) if each.users <= max(width, FEW_USERS)), shared[0])
    assert level.gain is not None
    is_noise = level.gain_low is not None and level.gain_low <= 1
    verdict = batching.verdict(_served(level), 1 if is_noise else level.gain)
    findings = [Finding("throughput", _throughput_text(levels[0], level, is_noise))]
    top = shared[-1]
    if width > 1:
        verdict = "partly batched" if verdict == "serial" else verdict
        queue = f" For more, raise the server's limit ({_SETTINGS})." if width < _served(top) else ""
        findings.append(Finding("overlap", f"Of {top.users} replies, up to {width} were arriving at once.{queue}"))
    elif width == 1 and (verdict != "batched" or top.streaming_share >= _TOOK_TURNS):
        verdict = "serial"
        remedy = f"Raise the server's limit ({_SETTINGS}). llama-cpp-python's server cannot batch."
        findings.append(Finding("overlap", f"No two replies overlapped. {remedy}"))
    else:
        text = "The replies came too abruptly to show whether they overlap, so the verdict rests on throughput alone."
        findings.append(Finding("overlap", text, "caveat"))
    if verdict == "partly batched" and width >= level.users:
        text = (
            f"Batched would be {batching.batched_gain(level.users):.1f} times or more. Batching shares the reading of "
            "the weights, not the arithmetic, so a CPU or a mixture of experts gains less. So does a server that "
            "only takes turns between the streams."
        )
        findings.append(Finding("small-gain", text))
    return verdict, _headline(verdict, level, width, is_noise), findings


def _count(level: Level, outcome: str) -> int:
    return sum(request.outcome == outcome for each in level.rounds for request in each)


def _served(level: Level) -> int:
    return max(sum(request.outcome == "ok" for request in each) for each in level.rounds)


def _headline(verdict: Verdict, level: Level, width: int, is_noise: bool) -> str:
    if verdict == "serial" and width == 1:
        return _ONE_AT_A_TIME
    has_gain = not is_noise and batching.verdict(level.users, level.gain or 0) != "serial"
    gain = f"{level.gain:.1f} times the throughput of one" if has_gain else "no clear gain in throughput"
    together = f"it answers {width} at once, and " if width > 1 else ""
    return f"{verdict.capitalize()}: {together}{_served(level)} users get {gain}."


def _throughput_text(alone: Level, level: Level, is_noise: bool) -> str:
    spread = f"{level.gain_low:.1f} to {level.gain_high:.1f} over the rounds" if level.gain_low else "from one round"
    is_within = is_noise and (level.gain_high or 0) >= 1
    text = (
        f"{_served(level)} users together get {figure_text(level.total_tokens_per_s)} tokens/s, and one alone "
        f"{figure_text(alone.total_tokens_per_s)} (measured): "
        f"{'the same within the noise' if is_within else f'{level.gain:.1f} times'} (calculated; {spread})."
    )
    if level.request_s and alone.request_s:
        text += f" A request takes {seconds_text(level.request_s)}, against {seconds_text(alone.request_s)} alone."
    return text


def stall_findings(stall: Stall) -> Iterator[Finding]:
    effects = []
    if stall.cuts_off:
        effects.append("cuts off a reply that is under way")
    elif stall.pause_s is not None and stall.usual_gap_s:
        usual = f"tokens usually come {seconds_text(stall.usual_gap_s)} apart"
        if stall.queued and stall.pause_s < max(_A_STALL * stall.usual_gap_s, (stall.wait_s or 0) / _A_STALL):
            effects.append("is answered only after a reply that is under way, and does not pause it")
        else:
            effects.append(f"pauses a reply that is under way for up to {seconds_text(stall.pause_s)} ({usual})")
    if stall.wait_s is not None and stall.usual_wait_s is not None:
        effects.append(
            f"makes a newcomer wait {seconds_text(stall.wait_s)} for a first token "
            f"({seconds_text(stall.usual_wait_s)} alone)"
        )
    if effects:
        text = f"One user's prompt of about {stall.prompt_tokens:,} tokens {'. It '.join(effects)}. Measured once."
        yield Finding("stall", text)
