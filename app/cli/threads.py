"""`gguf-tuner threads`"""

import contextlib
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from app.cli.common import add_engine, add_json, add_model, model_path, print_json, typed
from app.cli.progress import stopped_by_signals
from app.cli.tables import print_table
from tuner import Options
from tuner.core.typed import read_seconds
from tuner.features.threads.measuring import measure_threads
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.wording import HEADINGS, answer, cautions, table, threads_report


def _parse_counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.replace(",", " ").split()]
    except ValueError:
        raise ArgumentTypeError("write it like 4,8,16") from None


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Measures prompt and generation speed against CPU threads, and says where each stops scaling and why. "
        "Flags after -- are held fixed."
    )
    add_model(parser, required=True)
    parser.add_argument(
        "--target-seconds",
        type=typed(read_seconds),
        metavar="S",
        help="the time in which the request should be answered",
    )
    parser.add_argument("--prompt-tokens", type=int, metavar="N", help="of that request (default: 1000)")
    parser.add_argument("--gen-tokens", type=int, metavar="N", help="of its reply (default: 400)")
    parser.add_argument(
        "--ctx", type=int, metavar="N", help="the context, which decides what fits a GPU (default: to suit the request)"
    )
    parser.add_argument(
        "--threads",
        type=_parse_counts,
        default=[],
        metavar="N,N,...",
        help="the counts to measure (default: by your CPU)",
    )
    add_engine(parser)
    parser.add_argument(
        "--budget", type=typed(read_seconds), metavar="SECONDS", help="a hard limit (default: aim for two minutes)"
    )
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    options = Options(
        model=model_path(arguments),
        ctx=arguments.ctx,
        prompt_tokens=arguments.prompt_tokens,
        gen_tokens=arguments.gen_tokens,
        budget=arguments.budget,
        engine=arguments.engine,
        server=arguments.server,
        fixed_flags=arguments.fixed_flags,
    )
    with stopped_by_signals() as control:
        events = measure_threads(options, arguments.target_seconds, arguments.threads, control, arguments.began)
        with contextlib.closing(events):
            for event in events:
                if isinstance(event, ThreadScaling):
                    found = event
                else:
                    print(event.text, file=sys.stderr)
    if arguments.json:
        print_json(threads_report(found))
        return 0
    print(f"{found.model} on {found.cpu.describe()}\nMeasured on {found.engine}, with 95% intervals:\n")
    print_table(HEADINGS, table(found))
    print()
    print("\n".join(answer(found)))
    for caution in cautions(found):
        print(f"Warning: {caution}")
    return 0
