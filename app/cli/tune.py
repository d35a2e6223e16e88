"""`gguf-tuner tune`"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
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
    server_flags,
    stopped_by_signals,
)
from tuner import InputError, Options
from tuner.commands.pasted import MOST_CHARACTERS, read_command
from tuner.options import Goal
from tuner.text import read_text
from tuner.workload import PRESETS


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
    parser.add_argument(
        "--from-command",
        metavar="FILE",
        help="your present command, or - for standard input: the one to beat. It gives MODEL, --ctx and --users",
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
    search("--fresh", action="store_true", help="ignore what earlier sessions learnt")
    search("--seed", type=int, default=0, metavar="N", help="for the prompts' random tokens")
    add_budget(parser)
    add_rpc(parser)
    add_json(parser)
    parser.set_defaults(run=tune)


def tune(arguments: Namespace) -> int:
    model, command, users = model_path(arguments), None, 1
    if (file := arguments.from_command) is not None:
        pasted = read_command(read_text(file, 4 * MOST_CHARACTERS), model)
        command, users = pasted.for_tuning(str(Path(file).absolute().parent)), pasted.users
    elif not model:
        raise InputError("Give a MODEL, --sample or --from-command. See `gguf-tuner tune --help`.")
    options = Options(
        model=model,
        command=command,
        preset=arguments.preset,
        ctx=arguments.ctx,
        prompt_tokens=arguments.prompt_tokens,
        gen_tokens=arguments.gen_tokens,
        cached_tokens=arguments.cached_tokens,
        users=users if arguments.users is None else arguments.users,
        goal=arguments.goal,
        min_pp=arguments.min_pp,
        min_tg=arguments.min_tg,
        budget=arguments.budget,
        vram_reserve=arguments.vram_reserve,
        engine=arguments.engine,
        server=arguments.server,
        ranges=dict(arguments.range),
        allow_cache_quantisation=arguments.allow_cache_quantisation,
        fixed_flags=server_flags(arguments),
        use_earlier_sessions=not arguments.fresh,
        seed=arguments.seed,
    )
    with stopped_by_signals() as control:
        return follow(tuner.tune(options, control, arguments.began), arguments.json)
