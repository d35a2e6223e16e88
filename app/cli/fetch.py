"""`gguf-tuner fetch`"""

import contextlib
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from app.cli.common import add_json, print_json
from app.cli.progress import StatusDisplay, stopped_by_signals
from tuner.features.fetch.choosing import BACKENDS
from tuner.features.fetch.fetching import fetch
from tuner.features.fetch.progress import Fetched


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Downloads the official llama-server that suits this machine from GitHub, checks it, and prints its path. "
        "It is used from then on. A download that was interrupted goes on where it stopped."
    )
    parser.add_argument("--backend", choices=BACKENDS, help="only this kind (default: CUDA, else Vulkan, else CPU)")
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    step = ""
    with (
        stopped_by_signals() as control,
        contextlib.closing(fetch(arguments.backend, control)) as events,
        contextlib.closing(StatusDisplay()) as display,
    ):
        for event in events:
            if isinstance(event, Fetched):
                fetched = event
                display.print(*fetched.passed_over, fetched.describe())
                continue
            if event.text != step:
                step = event.text
                display.print(step)
            display.set_status(event.amount)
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
