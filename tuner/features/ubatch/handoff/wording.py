"""A handoff's outcome in words and as JSON."""

import math
import statistics
from typing import Any

from tuner.core.knobs import json_fields
from tuner.core.units import figure_text, size_text
from tuner.features.ubatch.handoff.records import Handoff

_MEASURED = ("prompt_seconds", "slot_mib", "cache_n", "rounds", "reader_tg", "writer_tg", "switch_seconds", "tg_gain")


def answer(found: Handoff) -> list[str]:
    """The first sentence is the headline."""
    gain, tokens, single = found.tg_gain, found.pays_from_tokens, found.single
    if not gain:
        return ["A handoff never pays here: the prompt was not reused.", _why_not_reused(found)]
    if tokens:
        room = found.ctx - found.prompt_tokens
        many = f" One reply can have only {room:,} tokens, so that takes {math.ceil(tokens.value / room)} replies."
        lines = [
            f"The handoff pays from about {tokens.value:,.0f} generated tokens, against staying with the reader.",
            f"That is calculated, and counts all replies together. The noise allows {tokens.low:,.0f} to "
            f"{tokens.high:,.0f}." + many * (tokens.value > room),
        ]
        if single and single.beaten_from_tokens is None:
            lines.append(
                f"But one command generates as fast as the writer, and may be as quick at any length, as it is "
                f"predicted to read this prompt in {figure_text(single.prompt_seconds)} s: {single.config.describe()}"
            )
        elif single:
            lines.append(
                f"But up to about {single.beaten_from_tokens:,} tokens, one command in between is predicted to be "
                f"quicker than the handoff: {single.config.describe()}"
            )
        return lines
    if single:
        return [
            "A handoff never pays for a prompt this short (predicted).",
            f"One command generates as fast as the writer, and is predicted to read it in "
            f"{figure_text(single.prompt_seconds)} s, sooner than reading and switching: {single.config.describe()}",
        ]
    if found.verdict == "no_trade":
        return [
            "A handoff never pays here: one command is the best at both.",
            "The micro-batch that reads fastest displaces no weights, so a restart has none to bring back.",
        ]
    how = "slower than the reader" if gain.high < 1 else "no faster than the reader, beyond the noise"
    more = " More rounds would narrow the interval." * (gain.value > 1.02)
    return ["A handoff never pays here, as far as can be measured.", f"The writer generates {how}.{more}"]


def facts(found: Handoff) -> dict[str, str]:
    """What was measured."""
    speed = figure_text((found.prompt_tokens - 1) / found.prompt_seconds)
    shown = {
        "Reader": found.reader.config.describe(),
        "Writer": found.writer.config.describe(),
        "Prompt": f"{found.prompt_tokens:,} tokens in {figure_text(found.prompt_seconds)} s, {speed} t/s (measured)",
        "Reused": f"{found.cache_n:,} of them (cache_n), from a slot of {size_text(math.ceil(found.slot_mib))}",
    }
    if found.tg_gain and found.reader_tg and found.writer_tg and found.switch_seconds:
        gain, count = found.tg_gain, len(found.rounds)
        parts = ", ".join(
            f"{part} {statistics.median(getattr(each, f'{part}_seconds') for each in found.rounds):.2f}"
            for part in ("save", "restart", "restore", "reread")
        )
        rounds = f"the median of {count} rounds" if count > 1 else "once"
        shown["Switch"] = f"{figure_text(found.switch_seconds)} s (measured, {rounds}): {parts}"
        shown["Generation"] = (
            f"{figure_text(found.reader_tg)} t/s under the reader, {figure_text(found.writer_tg)} under the writer "
            f"(measured); 95% interval of the ratio {gain.low:.2f} to {gain.high:.2f}"
        )
    return shown


def handoff_report(found: Handoff) -> dict[str, Any]:
    """The JSON object of `handoff --json`."""
    bases = dict.fromkeys(_MEASURED, "measured") | {"pays_from_tokens": "calculated", "single": "predicted"}
    return json_fields(found) | {"reused": found.verdict != "not_reused", "answer": answer(found), "basis": bases}


def _why_not_reused(found: Handoff) -> str:
    cause = (
        f"The server refused to carry the slot over: {found.refusal}."
        if found.refusal
        else f"The server took only {found.cache_n:,} of its {found.prompt_tokens:,} tokens from the slot (cache_n), "
        "and began to read it again."
    )
    remedy = "Sliding-window and hybrid models cannot hand off on some builds, so try a newer llama-server."
    return f"{cause} {remedy}" + " The reader made the replies." * bool(found.replies)
