"""`gguf-tuner ubatch`"""

from argparse import ArgumentParser, Namespace

from app.cli.common import add_json, add_session, print_json
from app.cli.tables import print_table
from tuner import Store
from tuner.features.ubatch.analysis import ubatch_chain
from tuner.features.ubatch.wording import HEADINGS, LEGEND, answer, chain_report, table


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Shows what each micro-batch gains and costs, from a session's trials. It measures nothing."
    add_session(parser)
    parser.add_argument("--prompt-tokens", type=int, metavar="N", help="default: the session's longest prompt")
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    chain = ubatch_chain(Store().load(arguments.id, telemetry=False), arguments.prompt_tokens)
    if arguments.json:
        print_json(chain_report(chain))
        return 0
    print("\n".join(answer(chain)), end="\n\n")
    print_table(HEADINGS, table(chain))
    print(f"\n{LEGEND}")
    if chain.overall and chain.overall.prompt_per_reply:
        print(f"\nTo have both, read under one command and generate under another: gguf-tuner handoff {chain.session}")
    return 0
