"""`gguf-tuner handoff`"""

import contextlib
import sys
from argparse import ArgumentParser, Namespace

from app.cli.common import add_accept, add_force, add_json, add_session, print_json
from app.cli.progress import stopped_by_signals
from tuner import Store
from tuner.core.files import require_writable
from tuner.core.paths import user_path
from tuner.core.text import read_text, tidy
from tuner.features.ubatch.handoff.records import Handoff, HandoffOptions, Reply
from tuner.features.ubatch.handoff.running import hand_off
from tuner.features.ubatch.handoff.script import export_handoff, shell_for
from tuner.features.ubatch.handoff.wording import answer, facts, handoff_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Reads a prompt under a session's best command for prompts, and generates under its best for generation. "
        "It measures the switch, and says from how many generated tokens that pays. With a prompt, the replies go to "
        "stdout and the rest to stderr."
    )
    add_session(parser)
    parser.add_argument(
        "prompt", metavar="FILE", nargs="?", help="the prompt; - is standard input (default: random tokens, no reply)"
    )
    parser.add_argument(
        "--raw", action="store_true", help="send the prompt as it is, without the model's chat template"
    )
    parser.add_argument(
        "--prompt-tokens", type=int, metavar="N", help="how many random tokens (default: the session's longest prompt)"
    )
    parser.add_argument(
        "--gen-tokens", type=int, metavar="N", help="the most in each reply (default: until the model ends it)"
    )
    parser.add_argument("--replies", type=int, default=1, metavar="N", help="to the one prompt, each sampled afresh")
    parser.add_argument(
        "--rounds",
        type=int,
        default=3,
        metavar="N",
        help="times to measure the switch; replies come first (default: 3)",
    )
    parser.add_argument(
        "--export", type=user_path, metavar="SCRIPT", help="then save it as a script: NAME.sh or NAME.ps1"
    )
    add_force(parser)
    parser.add_argument("--server", metavar="PATH", help="your llama-server (default: the session's)")
    add_accept(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    if arguments.export:
        shell_for(arguments.export)  # It refuses an unknown ending before the long measurement.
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
    with stopped_by_signals() as control, contextlib.closing(hand_off(session, options, control)) as events:
        for event in events:
            if isinstance(event, Handoff):
                found = event
            elif isinstance(event, Reply):
                if not arguments.json:
                    _print_reply(event)
            else:
                print(event.text, file=sys.stderr)
    if arguments.json:
        print_json(handoff_report(found))
    else:
        _print_verdict(found)
    if arguments.export:
        export_handoff(found, arguments.export, force=arguments.force)
        print(f"Saved {arguments.export}.", file=sys.stderr)
    return 0


def _print_reply(reply: Reply) -> None:
    print(tidy(reply.text), end="\n\n", flush=True)
    if reply.is_cut:
        print(f"Reply {reply.number} was cut at {reply.tokens:,} tokens.", file=sys.stderr)


def _print_verdict(handoff: Handoff) -> None:
    lines = list(answer(handoff))
    lines += [f"  {name:<11}{value}" for name, value in facts(handoff).items()]
    lines += [f"Warning: {warning}" for warning in handoff.warnings]
    stream = sys.stderr if handoff.replies else sys.stdout  # If there are replies, stdout holds nothing else.
    print("\n".join(lines), file=stream)
