"""`gguf-tuner threads`"""

import contextlib
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from app.cli.common import add_engine, add_json, add_model, model_path, print_json, stopped_by_signals
from app.cli.tables import print_table
from tuner import Options
from tuner.features.threads.measuring import measure_threads
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.wording import HEADINGS, answer, cautions, table, threads_report


def _counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.replace(",", " ").split()]
    except ValueError:
        raise ArgumentTypeError("write it like 4,8,16") from None


def describe(parser: ArgumentParser) -> None:
    parser.description = (
        "Measures prompt and generation speed against CPU threads, and says where each stops scaling and why. "
        "Flags after -- are held fixed."
    )
    add_model(parser, required=True)
    add = parser.add_argument
    add("--target-seconds", type=float, metavar="S", help="the time in which the request should be answered")
    add("--prompt-tokens", type=int, metavar="N", help="of that request (default: 1000)")
    add("--gen-tokens", type=int, metavar="N", help="of its reply (default: 400)")
    add(
        "--ctx", type=int, metavar="N", help="the context, which decides what fits a GPU (default: to suit the request)"
    )
    add("--threads", type=_counts, default=[], metavar="N,N,...", help="the counts to measure (default: by your CPU)")
    add_engine(add)
    add("--budget", type=float, metavar="SECONDS", help="a hard limit (default: aim for two minutes)")
    add_json(parser)
    parser.set_defaults(run=threads)


def threads(arguments: Namespace) -> int:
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
        told = measure_threads(options, arguments.target_seconds, arguments.threads, control, arguments.began)
        with contextlib.closing(told):
            for item in told:
                if isinstance(item, ThreadScaling):
                    found = item
                else:
                    print(item.text, file=sys.stderr)
    if arguments.json:
        print_json(threads_report(found))
        return 0
    print(f"{found.model} on {found.cpu.describe()}\nMeasured on {found.engine}, with 95% intervals:\n")
    print_table(HEADINGS, table(found))
    print("", *answer(found), *(f"Warning: {line}" for line in cautions(found)), sep="\n")
    return 0
