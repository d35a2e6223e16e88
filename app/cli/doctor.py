"""`gguf-tuner doctor`"""

import math
from argparse import ArgumentParser, Namespace

import yaml

from app.cli.common import add_json, print_json
from tuner.features.doctor import examine


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Prints the versions, hardware, engines and folders that were found, for a bug report. "
        "It holds no keys or user names, and your home folder is written as ~."
    )
    parser.add_argument("--server", metavar="PATH", help="look at this llama-server too")
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    found = examine(arguments.server)
    if arguments.json:
        print_json(found)
    else:
        print(yaml.safe_dump(found, sort_keys=False, allow_unicode=True, width=math.inf), end="")
    return 0
