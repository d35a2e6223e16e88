"""`gguf-tuner tune`"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import get_args

import tuner
from app.cli.common import (
    add_budget,
    add_engine,
    add_json,
    add_model,
    add_rpc,
    follow,
    model_path,
    own_command,
    server_flags,
    stopped_by_signals,
)
from tuner import InputError, Options
from tuner.core.options import Goal
from tuner.core.workload import PRESETS

_THE_ONLY_ONE = object()  # --from-running without a process id


def _range(text: str) -> tuple[str, tuple[int, int]]:
    knob, _, span = text.partition("=")
    low, _, high = span.partition(":")
    try:
        return knob.replace("-", "_"), (int(low), int(high or low))
    except ValueError:
        raise ArgumentTypeError("write it like ubatch=512:2048 or threads=8") from None


def describe(parser: ArgumentParser) -> None:
    parser.description = "Searches for the fastest llama-server command. Flags after -- are held fixed in every trial."
    add_model(parser, required=False)
    yours = parser.add_mutually_exclusive_group().add_argument
    yours(
        "--from-command",
        metavar="FILE",
        help="your present command, or - for standard input: the one to beat. It gives MODEL, --ctx and --users",
    )
    yours(
        "--from-running",
        metavar="PID",
        nargs="?",
        type=int,
        const=_THE_ONLY_ONE,
        help="the same, from your llama-server that is running now. Tuning starts once you have stopped it",
    )
    use = parser.add_argument_group("how you use the model").add_argument
    use("--preset", choices=PRESETS, default="chat", help="a first turn mixed with follow-ups (default: chat)")
    use("--ctx", type=int, metavar="N", help="context per user (default: the preset's)")
    use("--prompt-tokens", type=int, metavar="N", help="tune for exactly one request with this long a prompt")
    use("--gen-tokens", type=int, metavar="N", help="... and this long a reply")
    use("--cached-tokens", type=int, metavar="N", help="... on top of this many tokens already cached")
    use("--users", type=int, metavar="N", help="requests served at once")
    search = parser.add_argument_group("the search").add_argument
    search("--goal", choices=get_args(Goal), default="request", help="the quickest request, generation or prompt")
    search("--min-pp", type=float, metavar="T/S", help="the lowest prompt speed to accept")
    search("--min-tg", type=float, metavar="T/S", help="the lowest generation speed to accept")
    search("--range", type=_range, action="append", default=[], metavar="KNOB=LOW[:HIGH]", help="narrow or pin a knob")
    search("--allow-cache-quantisation", action="store_true", help="also try a q8_0 cache, which can cost quality")
    search("--vram-reserve", type=int, metavar="MIB", help="to leave free (default: 1024 on a shared GPU, else 256)")
    add_engine(search)
    search("--cpu-only", action="store_true", help="use no GPU; needed where no engine can use your card")
    search("--fresh", action="store_true", help="ignore what earlier sessions learnt")
    search("--seed", type=int, default=0, metavar="N", help="for the prompts' random tokens")
    add_budget(parser)
    add_rpc(parser)
    add_json(parser)
    parser.set_defaults(run=tune)


def tune(arguments: Namespace) -> int:
    model, pid = model_path(arguments), arguments.from_running
    if not model and arguments.from_command is None and pid is None:
        raise InputError("Give a MODEL, --sample, --from-command or --from-running. See `gguf-tuner tune --help`.")
    options = Options(
        model=model,
        command=own_command(arguments),
        preset=arguments.preset,
        ctx=arguments.ctx,
        prompt_tokens=arguments.prompt_tokens,
        gen_tokens=arguments.gen_tokens,
        cached_tokens=arguments.cached_tokens,
        users=arguments.users,
        goal=arguments.goal,
        min_pp=arguments.min_pp,
        min_tg=arguments.min_tg,
        budget=arguments.budget,
        vram_reserve=arguments.vram_reserve,
        engine=arguments.engine,
        server=arguments.server,
        cpu_only=arguments.cpu_only,
        ranges=dict(arguments.range),
        allow_cache_quantisation=arguments.allow_cache_quantisation,
        fixed_flags=server_flags(arguments),
        use_earlier_sessions=not arguments.fresh,
        seed=arguments.seed,
    )
    with stopped_by_signals() as control:
        if pid is None:
            return follow(tuner.tune(options, control, arguments.began), arguments.json)
        server = tuner.running_server(None if pid is _THE_ONLY_ONE else pid)
        return follow(tuner.tune_running(server, options, control), arguments.json)
