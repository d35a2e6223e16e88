"""`gguf-tuner plan`"""

from argparse import ArgumentParser, Namespace

from app.cli.common import add_engine, add_json, add_model, add_rpc, model_path, own_command, print_json, server_flags
from app.cli.tables import print_table
from tuner import InputError, Options
from tuner.core.units import figure_text, size_text
from tuner.core.workload import PRESETS
from tuner.features.plan.figures import Plan, RequestTimes
from tuner.features.plan.report import plan_report
from tuner.features.plan.rounding import seconds_text
from tuner.features.plan.what_if import WhatIf, read_cards, read_gib
from tuner.llamacpp.shells import command_line, native_shell

_ROWS = 6  # of the table against prompt length


def describe(parser: ArgumentParser) -> None:
    parser.description = (
        "Works out the memory, speed and request time for some users, without loading the model. "
        "With llama-server flags after --, the plan is for exactly those."
    )
    add_model(parser, required=False)
    parser.add_argument("--from-command", metavar="FILE", help="plan for this command, or - for standard input")
    use = parser.add_argument_group("how you use the model").add_argument
    use("--ctx", type=int, metavar="N", help="context per user (default: the preset's)")
    use("--users", type=int, metavar="N", help="requests served at once")
    use("--preset", choices=PRESETS, default="chat", help="the typical request (default: chat)")
    use("--prompt-tokens", type=int, metavar="N", help="time exactly one request with this long a prompt")
    use("--gen-tokens", type=int, metavar="N", help="... and this long a reply")
    use("--cached-tokens", type=int, metavar="N", help="... on top of this many tokens already cached")
    what_if = parser.add_argument_group("a machine not yet bought (default: this one's parts)").add_argument
    what_if("--ram", type=read_gib, metavar="GIB", help="its RAM")
    what_if("--vram", type=read_cards, metavar="GIB", help="each card's memory, as in 24, 24+12 or 2x24; 0 for none")
    what_if(
        "--ram-bandwidth", type=float, metavar="GB/S", help="as on the data sheet: two channels of DDR5-5600 have 90"
    )
    what_if("--vram-bandwidth", type=float, metavar="GB/S", help="as on the data sheet")
    what_if("--cores", type=int, metavar="N", help="physical CPU cores")
    more = parser.add_argument_group("this machine").add_argument
    more("--vram-reserve", type=int, metavar="MIB", help="to leave free (default: as in tune; 256 with your own -ngl)")
    add_engine(more)
    more("--fresh", action="store_true", help="ignore saved sessions")
    add_rpc(parser)
    add_json(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    if not (arguments.model or arguments.sample) and arguments.from_command is None:
        raise InputError("Give a MODEL, --sample or --from-command. See `gguf-tuner plan --help`.")
    what_if = WhatIf(
        ram_gib=arguments.ram,
        vram_gib=arguments.vram,
        ram_bandwidth=arguments.ram_bandwidth,
        vram_bandwidth=arguments.vram_bandwidth,
        cores=arguments.cores,
    )
    same = "preset", "ctx", "users", "prompt_tokens", "gen_tokens", "cached_tokens", "vram_reserve", "engine", "server"
    options = Options(
        model=model_path(arguments),
        command=own_command(arguments),
        fixed_flags=server_flags(arguments),
        use_earlier_sessions=not arguments.fresh,
        **{name: getattr(arguments, name) for name in same},
    )
    from tuner.features.plan.planning import plan  # brings scipy, which --help can do without

    found = plan(options, what_if)
    if arguments.json:
        print_json(plan_report(found))
    else:
        _print_plan(found)
    return 0


def _print_plan(plan: Plan) -> None:
    print(f"{plan.model}\n{plan.verdict}\n")
    uses = plan.devices.values()
    rows = {
        "weights": [use.buffers.weights_mib for use in uses],
        "cache": [use.buffers.cache_mib for use in uses],
        "compute": [use.buffers.compute_mib for use in uses],
        "scratch": [use.scratch_mib for use in uses],
        "needed": [use.needed_mib for use in uses],
        "free for it": [use.room_mib for use in uses],
        "missing": [use.missing_mib for use in uses],
        "host caches, at most": [use.host_caches_mib for use in uses],
    }
    cells = ([name, *map(_size, [*sizes, *[sum(sizes)] * (len(uses) > 1)])] for name, sizes in rows.items())
    print_table(["calculated", *plan.devices, *["all"] * (len(uses) > 1)], cells, figures_from=1)
    names = "; ".join(f"{name} is {use.name} with {size_text(use.total_mib)}" for name, use in plan.devices.items())
    checked = "The engine's dry run checked the sizes." if plan.dry_run else "With no dry run, compute is rough."
    print(f"\n{names}. {checked}")
    print(f"Command: {command_line(plan.argv, native_shell())}", *(f"Note: {note}" for note in plan.notes), sep="\n")
    print(f"\n{plan.capacity}\n\n{plan.speed_text}\n\nWhat to buy:")
    print(*(f"- {purchase.text}" for purchase in plan.purchases), sep="\n")
    if plan.request_times:
        _print_request_times(plan.request_times)


def _print_request_times(times: RequestTimes) -> None:
    print(f"\n{times.verdict}")
    if times.tuned_in:
        print(f"That is with the command of session {times.tuned_in}: {command_line(times.argv, native_shell())}")
    some = [each for each in times.by_prompt if each.prompt_tokens > 1]
    shown = [*some[:: -(-len(some) // _ROWS) or 1], *some[-1:], times.asked]
    shown += [each for each in some if each.prompt_tokens == times.request.prompt // 10]
    rows = []
    for tokens, each in sorted({each.prompt_tokens: each for each in shown}.items()):
        seconds = (each.parts["prompt"], each.parts["generation"], each.parts["overhead"], each.total.value)
        spread = f"{figure_text(each.total.low)} to {figure_text(each.total.high)}"
        rows.append([f"{tokens:,} tokens in", *map(figure_text, seconds), spread])
    print()
    print_table(["predicted, s", "prompt", "generation", "overhead", "total", "range"], rows, figures_from=1)
    if times.measured:
        ends = dict.fromkeys([min(times.measured), max(times.measured)])
        print("Measured:", " and ".join(f"{n:,} tokens read in {figure_text(s)} s" for n, s in ends) + ".")
    if times.levers:
        print("\nWhat would help, predicted:")
        print(*(f"- {lever.text}: about {seconds_text(lever.seconds)}." for lever in times.levers), sep="\n")


def _size(mib: float) -> str:
    return "-" if not mib else f"{mib / 1024:,.2f} GiB" if mib >= 1024 else f"{max(1, mib):.0f} MiB"
