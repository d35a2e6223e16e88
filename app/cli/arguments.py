"""The command line's words."""

import argparse
import importlib.metadata
from collections.abc import Sequence
from typing import NoReturn, get_args

from app.cli import commands
from tuner import InputError
from tuner.commands.export import SUFFIXES
from tuner.commands.shells import native_shell
from tuner.options import EngineChoice, Goal
from tuner.sessions.archive import SUFFIX
from tuner.workload import PRESETS

_OVERVIEW = """\
commands:
  tune      search for the fastest llama-server command, without the window
  sessions  list, show, resume, rename, delete, export or import saved tuning sessions
  export    print or save a session's command

`gguf-tuner COMMAND --help` explains each. GGUF_TUNER_HOME moves all stored data."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(words: Sequence[str]) -> argparse.Namespace:
    builders = {"tune": _tune, "sessions": _sessions, "export": _export}
    if not words or words[0] not in builders:
        return _window().parse_args(words)
    name, own, fixed = words[0], list(words[1:]), []
    if name == "tune" and "--" in own:
        own, fixed = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = _Parser(prog=f"gguf-tuner {name}", allow_abbrev=False)
    builders[name](parser)
    return parser.parse_args(own, argparse.Namespace(fixed_flags=tuple(fixed)))


def _window() -> _Parser:
    parser = _Parser(
        prog="gguf-tuner",
        description="Finds the fastest llama-server command for a GGUF model. Without a command, opens the window.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_model(parser, required=False, or_else="; or a session file")
    parser.add_argument("--version", action="version", version=f"%(prog)s {importlib.metadata.version('gguf-tuner')}")
    parser.set_defaults(run=commands.open_window)
    return parser


def _add_model(parser: _Parser, required: bool, or_else: str = "") -> None:
    source = parser.add_mutually_exclusive_group(required=required)
    source.add_argument("model", metavar="MODEL", nargs="?", help=f"a GGUF file; any shard of a split model{or_else}")
    source.add_argument("--sample", action="store_true", help="a small model with random weights, made on the spot")


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="a hard limit (default: aim for five minutes)")


def _range(text: str) -> tuple[str, tuple[int, int]]:
    knob, _, span = text.partition("=")
    low, _, high = span.partition(":")
    try:
        return knob.replace("-", "_"), (int(low), int(high or low))
    except ValueError:
        raise argparse.ArgumentTypeError("write it like ubatch=512:2048 or threads=8") from None


def _tune(parser: _Parser) -> None:
    parser.description = "Searches for the fastest llama-server command. Flags after -- are held fixed in every trial."
    _add_model(parser, required=True)
    use = parser.add_argument_group("how you use the model").add_argument
    use("--preset", choices=PRESETS, default="chat", help="a first turn mixed with follow-ups (default: chat)")
    use("--ctx", type=int, metavar="N", help="context per user (default: the preset's)")
    use("--prompt-tokens", type=int, metavar="N", help="tune for exactly one request with this long a prompt")
    use("--gen-tokens", type=int, metavar="N", help="... and this long a reply")
    use("--cached-tokens", type=int, metavar="N", help="... on top of this many tokens already cached")
    use("--users", type=int, default=1, metavar="N", help="requests served at once")
    search = parser.add_argument_group("the search").add_argument
    search("--goal", choices=get_args(Goal), default="request", help="the quickest request, generation or prompt")
    search("--min-pp", type=float, metavar="T/S", help="the lowest prompt speed to accept")
    search("--min-tg", type=float, metavar="T/S", help="the lowest generation speed to accept")
    search("--range", type=_range, action="append", default=[], metavar="KNOB=LOW[:HIGH]", help="narrow or pin a knob")
    search("--allow-cache-quantisation", action="store_true", help="also try a q8_0 cache, which can cost quality")
    search("--vram-reserve", type=int, metavar="MIB", help="to leave free (default: 1024 on a shared GPU, else 256)")
    search("--engine", choices=get_args(EngineChoice), default="auto", help="auto prefers a llama-server")
    search("--server", metavar="PATH", help="your llama-server (default: the one on PATH)")
    search("--fresh", action="store_true", help="ignore what earlier sessions learnt")
    search("--seed", type=int, default=0, metavar="N", help="for the prompts' random tokens")
    _add_budget(parser)
    _add_json(parser)
    parser.set_defaults(run=commands.tune)


def _sessions(parser: _Parser) -> None:
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name, run, about in (
        ("list", commands.list_sessions, "list saved sessions, newest first"),
        ("show", commands.show_session, "show a session's trials and result"),
        ("resume", commands.resume_session, "go on where a session stopped"),
        ("prove", commands.prove_trial, "prove another trial's command, and make it the result"),
        ("rename", commands.rename_session, "give a session another name"),
        ("delete", commands.delete_session, "delete a session"),
        ("restore", commands.restore_session, "bring back a session that was deleted within a day"),
        ("export", commands.export_session, "save a whole session as one file"),
        ("import", commands.import_session, "add a session from such a file"),
    ):
        verb = verbs.add_parser(name, help=about, description=about, allow_abbrev=False)
        if name not in ("list", "import"):
            verb.add_argument("id", metavar="ID", help="its first characters will do")
        _add_json(verb)
        verb.set_defaults(run=run)
    of = verbs.choices
    of["list"].add_argument("--search", default="", metavar="WORDS", help="in the name, model, status or summary")
    of["prove"].add_argument("trial", type=int, metavar="TRIAL", help="its number, from `sessions show`")
    of["rename"].add_argument("name", metavar="NAME")
    of["export"].add_argument("file", metavar="FILE", help=f"by custom, it ends in {SUFFIX}")
    of["import"].add_argument("file", metavar="FILE")
    _add_budget(of["resume"])
    for verb in (of["resume"], of["prove"]):
        verb.add_argument("--accept", action="store_true", help="run the command that an imported session names")


def _export(parser: _Parser) -> None:
    parser.description = "Prints a session's command, or saves it as a script."
    parser.add_argument("id", metavar="ID", help="its first characters will do")
    parser.add_argument("--format", choices=SUFFIXES, help=f"default: by the output's ending, else {native_shell()}")
    parser.add_argument("--output", "-o", metavar="FILE", help="write a script, or the JSON, to this file")
    parser.set_defaults(run=commands.export)
