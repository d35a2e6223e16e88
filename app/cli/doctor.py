"""`gguf-tuner doctor`"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from app.cli.common import add_json, print_json
from tuner.core.text import printable
from tuner.features.doctor import examine


def describe(parser: ArgumentParser) -> None:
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
        print("\n".join(line for name, part in found.items() for line in _lines(name, part)))
    return 0


def _lines(name: str, value: object) -> Iterator[str]:
    """An outline. The items of a list are numbered."""
    if isinstance(value, dict | list) and value:
        yield f"{name}:"
        for key, each in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from (f"  {line}" for line in _lines(str(key), each))
    else:
        words = {"None": "unknown", "True": "yes", "False": "no", "[]": "none", "{}": "none"}
        yield f"{name}: {words.get(repr(value)) or printable(str(value))}"
