"""A result in Markdown, to post in public."""

import re
from collections.abc import Sequence

from tuner.core.privacy import anonymiser
from tuner.core.text import printable
from tuner.core.units import MIB, duration_text, figure_text, size_text
from tuner.exports.tuned import MODEL_FLAGS, flags_of, take_apart
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import Option, words_of
from tuner.llamacpp.placement import is_remote
from tuner.llamacpp.shells import Shell, command_line
from tuner.records.trials import Speeds
from tuner.sessions.session import Session

_SHOWN_ANYWAY = (*MODEL_FLAGS, "--cache-ram", "--reranking", "--pooling")
# Trials run with these, but their values are the user's own words or addresses, and say nothing about speed.
_OWN_WORDS = (
    "--alias", "--tags", "--chat-template", "--chat-template-file", "--chat-template-kwargs", "--override-kv",
    "--reasoning-budget-message", "--dry-sequence-breaker", "--logit-bias", "--spec-replace",
)  # fmt: skip
_TELLS_NOTHING = re.compile(r"[-0-9]*|localhost|127\.0\.0\.1|0\.0\.0\.0|on|off|all|auto|none|true|false")
_FLAG = r"(?<![\w-])--?[A-Za-z][\w-]*"
_NO_VALUE = r"(?:is|and|or|to|as|in|with|without|that|has|names)\b|--?[A-Za-z]"
_IP_ADDRESS = re.compile(r"(?<![\w.])[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\w)")
_HIDDEN = "…"


def write(session: Session) -> str:
    tuned, setup, facts = take_apart(session), session.setup, _facts(session)
    hide = anonymiser([*tuned.start, *words_of(tuned.options), setup.model.path, *tuned.warnings, *facts.values()])

    def text(plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&#$@]", r"\\\g<0>", hide(printable(plain)))

    private = [option for option in tuned.options if _is_private(option)]
    # Rules for tensors name a remote device by its address, and a result that uses none has no --rpc.
    addresses = [device.description for device in setup.engine.devices if is_remote(device)]
    addresses += [address for option in tuned.only(["--rpc"]) for address in ",".join(option[1:]).split(",")]
    hosts = [address.rpartition(":")[0] for address in addresses]
    values = [value for option in private for value in option[1:]]
    values += [*addresses, *hosts, *(part for value in values for part in value.split(","))]

    def sentence(plain: str) -> str:
        return text(_without_private_values(printable(plain), values))

    words = [*tuned.start, *words_of(option for option in tuned.options if option not in private)]
    shell: Shell = "powershell" if setup.machine.system == "Windows" else "bash"
    shown = [hide(_without(addresses, word)) for word in words]
    command = command_line(shown, shell, tuned.set_variables, setup.fixed.secrets)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    paragraphs = [
        f"### {text(setup.model.name)}, tuned by GGUF Tuner",
        f"Result: {sentence(tuned.headline)}",
        *_speeds(session),
        "\n".join(f"- **{name}:** {text(fact)}" for name, fact in facts.items()),
        f"{fence}{shell}\n{command}\n{fence}",
    ]
    if private:
        paragraphs.append(f"Left out of the command, as private to that machine: {text(flags_of(private))}.")
    paragraphs += [f"> Warning: {sentence(warning)}" for warning in tuned.warnings]
    return "\n\n".join(paragraphs)


def _is_private(option: Option) -> bool:
    name = name_of(option[0])
    if name in _SHOWN_ANYWAY or (name, *option[1:]) == ("--cors-origins", "localhost"):
        return False
    return name not in FLAGS or name in (*_OWN_WORDS, "--rpc") or look_up(name).effect in ("serves", "acts")


def _without(values: Sequence[str], text: str) -> str:
    for value in sorted(values, key=len, reverse=True):
        if not _TELLS_NOTHING.fullmatch(value):
            text = re.sub(rf"(?<!\w){re.escape(printable(value))}(?!\w)", _HIDDEN, text)
    return text


def _without_private_values(sentence: str, values: Sequence[str]) -> str:
    """A warning may also quote flags that are not in the command, such as those of a config.ini."""
    start, *rest = re.split(f"({_FLAG})", _without(values, sentence))
    parts = [start]
    for flag, after in zip(rest[::2], rest[1::2], strict=True):
        takes_value = flag in FLAGS and FLAGS[flag].values
        value = re.match(rf"[ =](?!{_NO_VALUE})(\S*[^\s.,;)])", after)
        if takes_value and value and _is_private((flag, value[1])) and not _TELLS_NOTHING.fullmatch(value[1]):
            # There is no telling where a text of several words ends, so all goes up to the next flag.
            is_text = name_of(flag) in _OWN_WORDS and value[1] != _HIDDEN
            after = f" {_HIDDEN} " if is_text else f" {_HIDDEN}{after[value.end() :]}"
        parts += [flag, after]
    return _IP_ADDRESS.sub(lambda ip: ip[0] if _TELLS_NOTHING.fullmatch(ip[0]) else _HIDDEN, "".join(parts)).rstrip()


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
