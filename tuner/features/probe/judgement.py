"""The verdict, and the findings in words."""

from collections.abc import Iterator, Sequence

from tuner.core.units import figure_text
from tuner.features.probe.figures import Finding, Level, Stall
from tuner.features.probe.plan import FEW_USERS
from tuner.features.probe.table import seconds_text
from tuner.measure import batching
from tuner.measure.batching import Verdict

# Replies that fill this share of a round and never overlap have taken turns. With less, they may miss each other
# by chance.
_TAKING_TURNS_SHARE = 0.4
# A gap is a stall from this many times the usual one.
_STALL_FACTOR = 3
_SETTINGS = "--parallel in llama-server, OLLAMA_NUM_PARALLEL, --max-num-seqs in vLLM, --max-batch-size in MAX Serve"
_ONE_AT_A_TIME = "Serial: the server answers one request at a time."
_CUT_OFF = (
    "It cuts off a reply when another request arrives. llama-cpp-python's server does that by default; with "
    "--interrupt_requests false it queues them instead. It never batches: llama-server does, with --parallel."
)


def judge(levels: Sequence[Level]) -> tuple[Verdict | None, str, list[Finding]]:
    """Return the verdict, a headline and the evidence. `levels` are those of the shortest prompt, by rising users."""
    shared_levels = [level for level in levels if level.users > 1 and level.gain is not None and _served(level) > 1]
    most_at_once = max((level.at_once or 0 for level in shared_levels), default=0)
    first_cut_off = next((level for level in levels if _cuts_off_replies(level)), None)
    if first_cut_off and first_cut_off.users > 1 and most_at_once < 2:
        return "serial", _ONE_AT_A_TIME, [Finding("cuts-off", _CUT_OFF)]
    if not shared_levels:
        return None, "No verdict: too few replies came whole, alone and together, to compare.", []

    # Users beyond the server's slots only queue, which says nothing about those that it serves together.
    within_slots = [level for level in shared_levels if level.users <= max(most_at_once, FEW_USERS)]
    level = within_slots[-1] if within_slots else shared_levels[0]
    assert level.gain is not None
    is_noise = level.gain_low is not None and level.gain_low <= 1
    verdict = batching.verdict(_served(level), 1 if is_noise else level.gain)
    findings = [Finding("throughput", _throughput_text(levels[0], level, is_noise))]

    busiest = shared_levels[-1]
    if most_at_once > 1:
        if verdict == "serial":
            verdict = "partly batched"
        text = f"Of {busiest.users} replies, up to {most_at_once} were arriving at once."
        if most_at_once < _served(busiest):
            text += f" For more, raise the server's limit ({_SETTINGS})."
        findings.append(Finding("overlap", text))
    elif most_at_once == 1 and (verdict != "batched" or busiest.streaming_share >= _TAKING_TURNS_SHARE):
        verdict = "serial"
        remedy = f"Raise the server's limit ({_SETTINGS}). llama-cpp-python's server cannot batch."
        findings.append(Finding("overlap", f"No two replies overlapped. {remedy}"))
    else:
        text = "The replies came too abruptly to show whether they overlap, so the verdict rests on throughput alone."
        findings.append(Finding("overlap", text, "caveat"))

    if verdict == "partly batched" and most_at_once >= level.users:
        text = (
            f"Batched would be {batching.batched_gain(level.users):.1f} times or more. Batching shares the reading of "
            "the weights, not the arithmetic, so a CPU or a mixture of experts gains less. So does a server that "
            "only takes turns between the streams."
        )
        findings.append(Finding("small-gain", text))
    return verdict, _headline(verdict, level, most_at_once, is_noise), findings


def stall_findings(stall: Stall) -> Iterator[Finding]:
    """Yield one finding on what a long prompt does to other users, if anything of that was timed."""
    effects = []
    if stall.cuts_off:
        effects.append("cuts off a reply that is under way")
    elif stall.pause_s is not None and stall.usual_gap_s:
        # A gap is no stall if it is near the usual one, or small beside the time that reading the prompt takes.
        shortest_stall = max(_STALL_FACTOR * stall.usual_gap_s, (stall.wait_s or 0) / _STALL_FACTOR)
        if stall.queued and stall.pause_s < shortest_stall:
            effects.append("is answered only after a reply that is under way, and does not pause it")
        else:
            effects.append(
                f"pauses a reply that is under way for up to {seconds_text(stall.pause_s)} "
                f"(tokens usually come {seconds_text(stall.usual_gap_s)} apart)"
            )
    if stall.wait_s is not None and stall.usual_wait_s is not None:
        effects.append(
            f"makes a newcomer wait {seconds_text(stall.wait_s)} for a first token "
            f"({seconds_text(stall.usual_wait_s)} alone)"
        )
    if effects:
        text = f"One user's prompt of about {stall.prompt_tokens:,} tokens {'. It '.join(effects)}. Measured once."
        yield Finding("stall", text)


def _cuts_off_replies(level: Level) -> bool:
    """Return whether all replies but one of each round were cut off, or every reply to a lone user."""
    cut_off = sum(request.outcome == "cut off" for requests in level.rounds for request in requests)
    return cut_off >= max(1, level.users - 1) * len(level.rounds)


def _served(level: Level) -> int:
    """Return the most users who got a whole reply in one round."""
    return max(sum(request.outcome == "ok" for request in requests) for requests in level.rounds)


def _headline(verdict: Verdict, level: Level, most_at_once: int, is_noise: bool) -> str:
    if verdict == "serial" and most_at_once == 1:
        return _ONE_AT_A_TIME
    has_gain = not is_noise and batching.verdict(level.users, level.gain or 0) != "serial"
    gain = f"{level.gain:.1f} times the throughput of one" if has_gain else "no clear gain in throughput"
    together = f"it answers {most_at_once} at once, and " if most_at_once > 1 else ""
    return f"{verdict.capitalize()}: {together}{_served(level)} users get {gain}."


def _throughput_text(alone: Level, level: Level, is_noise: bool) -> str:
    is_same = is_noise and (level.gain_high or 0) >= 1
    ratio = "the same within the noise" if is_same else f"{level.gain:.1f} times"
    spread = f"{level.gain_low:.1f} to {level.gain_high:.1f} over the rounds" if level.gain_low else "from one round"
    text = (
        f"{_served(level)} users together get {figure_text(level.total_tokens_per_s)} tokens/s, and one alone "
        f"{figure_text(alone.total_tokens_per_s)} (measured): {ratio} (calculated; {spread})."
    )
    if level.request_s and alone.request_s:
        text += f" A request takes {seconds_text(level.request_s)}, against {seconds_text(alone.request_s)} alone."
    return text
