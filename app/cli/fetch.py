"""`gguf-tuner fetch`"""

import contextlib
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rich.live import Live
from rich.text import Text

from app.cli.common import add_json, print_json, stopped_by_signals
from app.cli.display import plain_console
from tuner.features.fetch.choosing import BACKENDS
from tuner.features.fetch.fetching import fetch
from tuner.features.fetch.progress import Fetched


def describe(parser: ArgumentParser) -> None:
    parser.description = (
        "Downloads the official llama-server that suits this machine from GitHub, checks it, and prints its path. "
        "It is used from then on. A download that was interrupted goes on where it stopped."
    )
    parser.add_argument("--backend", choices=BACKENDS, help="only this kind (default: CUDA, else Vulkan, else CPU)")
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    console, step = plain_console(stderr=True), ""
    with contextlib.ExitStack() as stack:
        events = stack.enter_context(
            contextlib.closing(fetch(arguments.backend, stack.enter_context(stopped_by_signals())))
        )
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        if console.is_terminal:
            stack.enter_context(live)
        for event in events:
            if isinstance(event, Fetched):
                fetched = event
                continue
            if event.text != step:
                console.print(step := event.text, soft_wrap=True)
            live.update(Text(event.amount), refresh=live.is_started)
    console.print("\n".join([*fetched.passed_over, fetched.describe()]), soft_wrap=True)
    if arguments.json:
        print_json(_report(fetched))
    else:
        print(fetched.engine.dialect.program)
    return 0


def _report(fetched: Fetched) -> dict[str, object]:
    return {
        "program": fetched.engine.dialect.program,
        "tag": fetched.tag,
        "backend": fetched.backend,
        "version": fetched.engine.version,
        "devices": [asdict(device) for device in fetched.engine.devices],
        "passed_over": fetched.passed_over,
    }
