"""`gguf-tuner explain`"""

import shlex
import shutil
import sys
import textwrap
from argparse import ArgumentParser, Namespace

from app.cli.common import add_json, print_json, typed
from tuner.core.text import read_text
from tuner.core.typed import read_seconds
from tuner.features.explain import LIMIT_BYTES, Explanation, explain

_MAX_WIDTH = 110


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Says what a text shows: a llama-server command; a log of llama.cpp, Ollama, LM Studio, vLLM or MAX Serve; "
        "a llama-bench table; a table of times against batch size; or a Triton config.pbtxt. "
        "Nothing in it is run."
    )
    parser.add_argument("file", metavar="FILE", help="a text file, or - for standard input")
    parser.add_argument(
        "--request-seconds", type=typed(read_seconds), metavar="S", help="how long each request took at the client"
    )
    parser.add_argument(
        "--target-seconds", type=typed(read_seconds), metavar="S", help="how long a request should take"
    )
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    if arguments.file == "-" and sys.stdin and sys.stdin.isatty():
        end = "Ctrl+Z and Enter" if sys.platform == "win32" else "Ctrl+D"
        print(f"Paste the text, then press {end} on an empty line.", file=sys.stderr)
    text = read_text(arguments.file, LIMIT_BYTES)
    explanation = explain(text, arguments.request_seconds, arguments.target_seconds)
    if arguments.json:
        print_json(explanation.as_json())
    else:
        print("\n\n".join(_paragraphs(explanation)))
    return 0


def _paragraphs(explanation: Explanation) -> list[str]:
    blocks = []
    for finding in explanation.findings:
        title = f"Problem: {finding.title}" if finding.level == "problem" else finding.title
        quote = [f"> {finding.quote}"] if finding.quote else []
        blocks.append((title, [finding.text, *quote, *finding.figure_lines()]))
    if explanation.settings:
        blocks.append(("Settings", ["; ".join(f"{name} {value}" for name, value in explanation.settings.items())]))
    if explanation.kept:
        blocks.append(("Other flags", [shlex.join(explanation.kept)]))
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    wrapper = textwrap.TextWrapper(
        width, initial_indent="  ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return ["\n".join([title, *map(wrapper.fill, lines)]) for title, lines in blocks]
