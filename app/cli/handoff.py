"""`gguf-tuner handoff`"""

import contextlib
import sys
from argparse import ArgumentParser, Namespace

from app.cli.common import add_accept, add_json, add_session, print_json, stopped_by_signals
from app.cli.export import add_force
from tuner import Store
from tuner.core.files import require_writable
from tuner.core.paths import user_path
from tuner.core.text import read_text, tidy
from tuner.features.ubatch.handoff.records import Handoff, HandoffOptions, Reply
from tuner.features.ubatch.handoff.running import hand_off
from tuner.features.ubatch.handoff.script import export_handoff, shell_for
from tuner.features.ubatch.handoff.wording import answer, facts, handoff_report


def describe(parser: ArgumentParser) -> None:
    parser.description = (
        "Reads a prompt under a session's best command for prompts, and generates under its best for generation. "
        "It measures the switch, and says from how many generated tokens that pays. With a prompt, the replies go to "
        "stdout and the rest to stderr."
    )
    add = parser.add_argument
    add_session(parser)
    add("prompt", metavar="FILE", nargs="?", help="the prompt; - is standard input (default: random tokens, no reply)")
    add("--raw", action="store_true", help="send the prompt as it is, without the model's chat template")
    add("--prompt-tokens", type=int, metavar="N", help="how many random tokens (default: the session's longest prompt)")
    add("--gen-tokens", type=int, metavar="N", help="the most in each reply (default: until the model ends it)")
    add("--replies", type=int, default=1, metavar="N", help="to the one prompt, each sampled afresh")
    add(
        "--rounds",
        type=int,
        default=3,
        metavar="N",
        help="times to measure the switch; replies come first (default: 3)",
    )
    add("--export", type=user_path, metavar="SCRIPT", help="then save it as a script: NAME.sh or NAME.ps1")
    add_force(parser)
    add("--server", metavar="PATH", help="your llama-server (default: the session's)")
    add_accept(parser)
    add_json(parser)
    parser.set_defaults(run=handoff)


def handoff(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    if arguments.export:
        shell_for(arguments.export)
        require_writable(arguments.export, force=arguments.force)
    options = HandoffOptions(
        prompt=None if arguments.prompt is None else read_text(arguments.prompt),
        raw=arguments.raw,
        prompt_tokens=arguments.prompt_tokens,
        gen_tokens=arguments.gen_tokens,
        replies=arguments.replies,
        rounds=arguments.rounds,
        server=arguments.server,
        accept=arguments.accept,
    )
    with stopped_by_signals() as control, contextlib.closing(hand_off(session, options, control)) as told:
        for item in told:
            if isinstance(item, Handoff):
                found = item
            elif not isinstance(item, Reply):
                print(item.text, file=sys.stderr)
            elif not arguments.json:
                print(tidy(item.text), end="\n\n", flush=True)
                if item.is_cut:
                    print(f"Reply {item.number} was cut at {item.tokens:,} tokens.", file=sys.stderr)
    if arguments.json:
        print_json(handoff_report(found))
    else:
        lines = [*answer(found), *(f"  {name:<11}{value}" for name, value in facts(found).items())]
        lines += [f"Warning: {warning}" for warning in found.warnings]
        print(*lines, sep="\n", file=sys.stderr if found.replies else sys.stdout)
    if arguments.export:
        export_handoff(found, arguments.export, force=arguments.force)
        print(f"Saved {arguments.export}.", file=sys.stderr)
    return 0
