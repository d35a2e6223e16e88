"""What the commands share. Results go to stdout and progress to stderr."""

import contextlib
import json
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import get_args

import tuner
from app.cli import display
from app.cli.progress import ProgressDisplay
from tuner import Control, JobError, Session, Store
from tuner.core.options import EngineChoice, OwnCommand
from tuner.core.text import read_text
from tuner.events import Event, Notice, Started
from tuner.llamacpp.pasted import MOST_CHARACTERS, read_command


def add_model(parser: ArgumentParser, required: bool, or_else: str = "") -> None:
    source = parser.add_mutually_exclusive_group(required=required)
    source.add_argument("model", metavar="MODEL", nargs="?", help=f"a GGUF file; any shard of a split model{or_else}")
    source.add_argument("--sample", action="store_true", help="a small model with random weights, made on the spot")


def model_path(arguments: Namespace) -> str:
    return str(tuner.sample_model()) if arguments.sample else arguments.model or ""


def own_command(arguments: Namespace) -> OwnCommand | None:
    """The one in the file that --from-command names."""
    file = arguments.from_command
    if file is None:
        return None
    pasted = read_command(read_text(file, 4 * MOST_CHARACTERS), model_path(arguments))
    return pasted.for_tuning(str(Path(file).absolute().parent))


def add_session(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="of a tuning session; its first characters will do")


def add_accept(parser: ArgumentParser) -> None:
    parser.add_argument("--accept", action="store_true", help="run the command that an imported session names")


def add_engine(add: Callable[..., object]) -> None:
    """`add` is the add_argument of a parser, or of one of its groups."""
    add("--engine", choices=get_args(EngineChoice), default="auto", help="auto prefers one that sees the GPU")
    add("--server", metavar="PATH", help="your llama-server (default: the one that is found)")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_rpc(parser: ArgumentParser) -> None:
    about = "ggml-rpc-server processes whose devices to add; they have no authentication, so use a trusted network"
    parser.add_argument("--rpc", metavar="HOST:PORT,...", help=about)


def server_flags(arguments: Namespace) -> tuple[str, ...]:
    return (*(() if arguments.rpc is None else ("--rpc", arguments.rpc)), *arguments.fixed_flags)


def add_budget(parser: ArgumentParser) -> None:
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="a hard limit (default: aim for five minutes)")


def follow(events: Generator[Event, None, None], as_json: bool) -> int:
    session_id = ""
    with contextlib.closing(events), ProgressDisplay() as progress:
        for event in events:
            if isinstance(event, Started):
                session_id = event.session
            if session_id:
                progress.show(event)
            elif isinstance(event, Notice):  # of a wait before the session starts
                print(event.text, file=sys.stderr, flush=True)
    session: Session = Store().load(session_id, telemetry=False)
    # A run that failed leaves the result of an earlier one in place, which is no answer to this one.
    if session.reason or not session.result:
        raise JobError(session.reason)
    if as_json:
        print_json(tuner.report(session))
    else:
        display.print_result(session)
    return 0


@contextlib.contextmanager
def stopped_by_signals() -> Iterator[Control]:
    """The first Ctrl+C stops and keeps the best; a second one does not wait for that."""
    control = Control()

    def stop(*_: object) -> None:
        if control.stopped:
            raise KeyboardInterrupt
        control.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield control
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
