"""`gguf-tuner export`"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import tuner
from tuner import Store
from tuner.commands.export import SUFFIXES
from tuner.commands.shells import native_shell


def describe(parser: ArgumentParser) -> None:
    parser.description = "Prints a session's command, or saves it as a script."
    parser.add_argument("id", metavar="ID", help="its first characters will do")
    parser.add_argument("--format", choices=SUFFIXES, help=f"default: by the output's ending, else {native_shell()}")
    parser.add_argument("--output", "-o", metavar="FILE", help="write a script, or the JSON, to this file")
    parser.set_defaults(run=export)


def export(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    ending = Path(arguments.output or "").suffix.lower()
    form = arguments.format or next((form for form, suffix in SUFFIXES.items() if suffix == ending), native_shell())
    if arguments.output:
        tuner.export_file(session, form, Path(arguments.output))
    else:
        print(tuner.export_text(session, form))
    if session.imported and arguments.output:
        command = tuner.report(session)["command"]
        print(f"This session was imported, so read its command before you run it: {command}", file=sys.stderr)
    if not session.result:
        print(tuner.report(session)["headline"], file=sys.stderr)
    return 0
