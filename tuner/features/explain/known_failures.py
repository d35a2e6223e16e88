"""Reads the table of known failures, and turns the rows that apply to a log into findings."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tuner.core.log_text import LogText, parse_decimal
from tuner.core.logs import without_secrets
from tuner.core.units import figure_text, size_text
from tuner.features.explain import llama_context, llama_devices, llama_memory, llama_speed
from tuner.features.explain.findings import Finding
from tuner.features.explain.pasted_log import quote_of
from tuner.features.explain.starts import Check, Evidence, Fact, Program, Start

Sentence = str | Mapping[str, str]

# The checks are for failures that no single line shows, or whose figures have to be worked out.
CHECKS: dict[str, Check] = {
    "divided_context": llama_context.divided_context,
    "full_cache": llama_context.full_cache,
    "overlong_prompts": llama_context.overlong_prompts,
    "reprocessed_prompts": llama_context.reprocessed_prompts,
    "gpu_use": llama_devices.gpu_use,
    "integrated_gpu": llama_devices.integrated_gpu,
    "partial_offload": llama_devices.partial_offload,
    "uneven_gpus": llama_devices.uneven_gpus,
    "unsupported_gpu": llama_devices.unsupported_gpu,
    "fit_gave_up": llama_memory.fit_gave_up,
    "killed": llama_memory.killed,
    "metal_working_set": llama_memory.metal_working_set,
    "out_of_memory": llama_memory.out_of_memory,
    "refused_buffer": llama_memory.refused_buffer,
    "vram_spill": llama_memory.vram_spill,
    "drafts": llama_speed.drafts,
}

_BUILT_ON_LLAMA_CPP = ("llama.cpp", "ollama", "lm-studio", "python")
_COUNT = re.compile(r"(?<!\?P)<(\w*tokens\w*)>")
_SIZE = re.compile(r"(?<!\?P)<(\w+_mib)>")
_SIZE_PARTS = re.compile(r"([\d.,]+)\s*(\w*)")
_MIB_BY_INITIAL = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
_PLACEHOLDER = re.compile(r"\{(\w+)(:d)?\}")


@dataclass(frozen=True)
class Failure:
    """One row of the table."""

    id: str
    title: str
    cause: Sequence[Sentence]
    remedy: Sequence[Sentence]
    remedy_for: Mapping[str, Sequence[Sentence]] = field(default_factory=dict)  # in place of `remedy`, by program
    programs: Sequence[str] = _BUILT_ON_LLAMA_CPP
    level: Literal["problem", "note"] = "problem"

    # When it applies.
    patterns: Sequence[str] = ()  # the first that is found gives the quoted line
    check: str = ""  # a key of CHECKS
    needs: str = ""  # a fact that the check must have found
    unless: Sequence[str] = ()

    # What else the log says of it.
    facts: Sequence[str] = ()  # patterns that fill in what the quoted line leaves out
    largest: str = ""  # of several matches, the one with the most of this counts, and not the first
    default_unit: str = "MiB"

    # How it stands to other findings.
    replaces: Sequence[str] = ()  # the ids of those that are only its symptoms
    is_mild: bool = False  # the server works all the same, so advice on its speed still applies
    is_last_resort: bool = False  # it applies only if no other row explains the log


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    has_found_cause: bool  # something is wrong enough to make general advice a distraction


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@functools.cache
def programs() -> dict[str, Program]:
    return {name: Program(name, **keys) for name, keys in _table()["programs"].items()}


@functools.cache
def failures() -> list[Failure]:
    return [Failure(**row) for row in _table()["failures"]]


def diagnose(start: Start) -> Diagnosis:
    """Returns a finding for each known failure that one start of a program shows, the most basic first."""
    found: dict[str, tuple[Failure, Evidence]] = {}
    for failure in failures():
        if failure.id in found or start.program.name not in failure.programs:
            continue
        if failure.is_last_resort and any(_is_serious(*earlier) for earlier in found.values()):
            continue
        if evidence := _evidence_for(failure, start):
            found[failure.id] = failure, evidence

    symptoms = {name for failure, evidence in found.values() if not evidence.is_over for name in failure.replaces}
    causes = [cause for name, cause in found.items() if name not in symptoms]
    findings = [_finding(failure, evidence, start.program) for failure, evidence in causes]
    return Diagnosis(findings, has_found_cause=any(_is_serious(*cause) for cause in causes))


def _is_serious(failure: Failure, evidence: Evidence) -> bool:
    return failure.level == "problem" and not failure.is_mild and not evidence.is_over


def _evidence_for(failure: Failure, start: Start) -> Evidence | None:
    matched = _matched_evidence(failure, start) if failure.patterns else Evidence("")
    if not matched or start.log.has(*failure.unless):
        return None
    if not failure.check:
        return matched
    checked = CHECKS[failure.check](start)
    if not checked or (failure.needs and not checked.words.get(failure.needs)):
        return None
    return replace(checked, quote=matched.quote or checked.quote, words={**checked.words, **matched.words})


def _matched_evidence(failure: Failure, start: Start) -> Evidence | None:
    for pattern in failure.patterns:
        if matches := start.matches(_expanded(pattern)):
            break
    else:
        return None
    match = _most_telling(matches, failure)
    facts = _facts_in(match, failure)
    for pattern in failure.facts:
        if others := start.matches(_expanded(pattern)):
            facts = _facts_in(_most_telling(others, failure), failure) | facts

    times = "once" if len(matches) == 1 else f"{len(matches):,} times"
    words = {name: value for name, value in facts.items() if isinstance(value, str)}
    figures = {name: value for name, value in facts.items() if not isinstance(value, str)}
    return Evidence(quote_of(match), measured=figures, words={"times": times, **words})


@functools.cache
def _expanded(pattern: str) -> str:
    """Returns the pattern with a named group for each <x_tokens> and <x_mib>."""
    pattern = _COUNT.sub(r"(?P<\1>\\d{1,12})", pattern)
    return _SIZE.sub(r"(?P<\1>\\d{1,9}(?:[.,]\\d{1,9})?(?: ?[KMGT]i?B)?)", pattern)


def _most_telling(matches: Sequence[re.Match[str]], failure: Failure) -> re.Match[str]:
    return max(matches, key=lambda match: int(match.groupdict().get(failure.largest) or 0))


def _facts_in(match: re.Match[str], failure: Failure) -> dict[str, float | str]:
    facts: dict[str, float | str] = {}
    for name, text in match.groupdict().items():
        if text is None:
            continue
        if name.endswith("_mib"):
            number, unit = _SIZE_PARTS.findall(text)[0]
            facts[name] = parse_decimal(number) * _MIB_BY_INITIAL[(unit or failure.default_unit)[0]]
        elif "tokens" in name:
            facts[name] = int(text)
        else:
            facts[name] = text
    return facts


def _finding(failure: Failure, evidence: Evidence, program: Program) -> Finding:
    figures = {**evidence.measured, **evidence.calculated, **evidence.predicted}
    facts = {**figures, **evidence.words, **program.words, program.name: True}
    sentences = [*failure.cause, *failure.remedy_for.get(program.name, failure.remedy)]
    return Finding(
        failure.id,
        evidence.title or failure.title,
        " ".join(text for sentence in sentences if (text := _filled_in(sentence, facts))),
        "note" if evidence.is_over else failure.level,
        evidence.measured,
        evidence.calculated,
        evidence.predicted,
        evidence.chart,
        evidence.quote,
    )


def _filled_in(sentence: Sentence, facts: Mapping[str, Fact]) -> str:
    """Returns the sentence with its facts, or nothing if it does not apply or a fact is unknown."""
    if not isinstance(sentence, str):
        is_wanted = facts.get(sentence["if"]) if "if" in sentence else not facts.get(sentence["unless"])
        return _filled_in(sentence["say"], facts) if is_wanted else ""
    if any(facts.get(name) is None for name, _ in _PLACEHOLDER.findall(sentence)):
        return ""
    return _PLACEHOLDER.sub(lambda match: _written(match[1], facts[match[1]], for_flag=bool(match[2])), sentence)


def _written(name: str, value: Fact, for_flag: bool) -> str:
    if not isinstance(value, int | float) or for_flag:
        return without_secrets(str(value), ())
    if name.endswith("_mib"):
        return size_text(value)
    if name.endswith("_percent"):
        return f"{value:.0f}%"
    return f"{value:,}" if isinstance(value, int) else figure_text(value)


def program_of(log: LogText) -> Program | None:
    """Returns the first program whose signs are in the log."""
    for program in programs().values():
        if log.has(*program.signs) and not log.has(*program.unless):
            return program
    return None
