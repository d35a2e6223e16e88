"""A result in Markdown, to post in public."""

import re

from tuner.commands.catalogue import effect_of, name_of
from tuner.commands.shells import Shell, command_line
from tuner.exports.privacy import anonymiser
from tuner.exports.tuned import MODEL_FLAGS, flags_of, take_apart, words_of
from tuner.memory.placement import is_remote
from tuner.records import Speeds
from tuner.sessions.session import Session
from tuner.text import printable
from tuner.units import MIB, duration_text, figure_text, size_text

_SHOWN_ANYWAY = (*MODEL_FLAGS, "--cache-ram", "--reranking", "--pooling")


def write(session: Session) -> str:
    tuned, setup, result = take_apart(session), session.setup, session.result
    warnings, facts = result.warnings if result else (), _facts(session)
    hide = anonymiser([*tuned.start, *words_of(tuned.options), setup.model.path, *warnings, *facts.values()])

    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&#$@]", r"\\\g<0>", hide(printable(plain)))

    private = [o for o in tuned.options if effect_of(o[0]) in ("serves", "acts") and name_of(o[0]) not in _SHOWN_ANYWAY]
    words = [*tuned.start, *words_of(option for option in tuned.options if option not in private)]
    shell: Shell = "powershell" if setup.machine.system == "Windows" else "bash"
    command = command_line(list(map(hide, words)), shell, tuned.set_variables, setup.fixed.secrets)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    paragraphs = [
        f"### {text(setup.model.name)}, tuned by GGUF Tuner",
        f"Result: {text(tuned.headline)}",
        *_speeds(session),
        "\n".join(f"- **{name}:** {text(fact)}" for name, fact in facts.items()),
        f"{fence}{shell}\n{command}\n{fence}",
        *[f"Left out of the command, as private to that machine: {text(flags_of(private))}."] * bool(private),
        *(f"> Warning: {text(warning)}" for warning in warnings),
    ]
    return "\n\n".join(paragraphs)


def _speeds(session: Session) -> list[str]:
    rows: dict[str, Speeds | None] = {}
    if result := session.result:
        rows = {"Defaults": result.baseline, "Command before": result.yours, "Tuned": result.best}
    elif session.best:
        rows = {"Defaults": session.best.baseline, "Best so far": session.best.speeds}
    lines = ["| | request, s | prompt, tokens/s | generation, tokens/s | basis |", "| --- | --: | --: | --: | --- |"]
    for name, speeds in rows.items():
        if speeds:
            figures = " | ".join(map(figure_text, (speeds.seconds, speeds.pp, speeds.tg)))
            basis = "measured" if speeds.basis == "measured" else "estimated from a shorter probe"
            lines.append(f"| {name} | {figures} | {basis} |")
    return ["\n".join(lines)]


def _facts(session: Session) -> dict[str, str]:
    setup, result = session.setup, session.result
    model, machine, engine = setup.model, setup.machine, setup.engine
    gpus = (f"{'remote' if is_remote(d) else d.description} ({size_text(d.total_mib)})" for d in engine.devices)
    facts = {
        "Model": f"{model.architecture}, {model.quantisation}, {size_text(model.file_bytes / MIB)}",
        "Workload": setup.workload.describe(),
        "GPUs": ", ".join(gpus) or "none",
        "Machine": f"{machine.cpu.describe()}; {size_text(machine.ram_mib)} of RAM; {machine.system}",
        "Engine": f"{'llama-server' if engine.kind == 'server' else 'Embedded llama.cpp'} ({engine.version})",
        "Trials": f"{len(session.trials)} in {duration_text(session.at)}",
    }
    if result:
        for whom, gain in (("the defaults", result.gain), ("the command before", result.gain_over_yours)):
            if gain and gain.low > 1:
                facts[f"Gain over {whom}"] = f"{gain.ratio:.2f}× (95% interval {gain.low:.2f} to {gain.high:.2f})"
        facts["Proved to"] = f"{result.proved_tokens:,} of {setup.workload.ctx:,} tokens"
    return facts
