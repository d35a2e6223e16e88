"""The context and the slots that a command gets from llama-server, and the workload that keeps them."""

import math
import re
from dataclasses import replace

from tuner.core.options import Options, OwnCommand, Served
from tuner.core.workload import MAX_CONTEXT, Workload, make_workload
from tuner.llamacpp.catalogue import FALSE, Option, last_values, name_of, options_of
from tuner.models.model import Model

_AUTOMATIC_SLOTS = 4  # of a current llama-server


def workload_for(options: Options, model: Model | None) -> Workload:
    """Where only llama-server knows the context and has not been asked, the preset's stands in."""
    request = options.prompt_tokens, options.gen_tokens, options.cached_tokens
    longest, command = longest_context(options, model), options.command
    if not command:
        return make_workload(longest, options.preset, options.ctx, options.users, *request)

    served = command.served or as_written(options, model)
    own_users = written_slots(command)
    per_slot = _count(last_values(command.context_flags), "--kv-unified-per-slot")
    limit = min(served.longest or MAX_CONTEXT, per_slot or MAX_CONTEXT)
    # Automatic slots that share a cache are there for one user, who can fill all of it.
    sharers = (own_users or 1) if served.unified else served.slots
    ctx = options.ctx
    if ctx is None and served.tokens:
        ctx = min(served.tokens // sharers, limit)
    users = (own_users or 1) if options.users is None else options.users
    workload = make_workload(longest, options.preset, ctx, users, *request)
    if options.users not in (None, own_users):
        return workload

    total = workload.ctx * sharers
    if options.ctx is None and served.tokens:
        total = min(served.tokens, served.slots * limit)
    return replace(
        workload,
        auto_slots=0 if own_users else served.slots,
        auto_unified=served.unified and not own_users,
        spare_ctx=total - workload.ctx * users,
    )


def is_left_to_the_server(options: Options, model: Model | None) -> bool:
    """Whether only llama-server can tell the context of the user's command."""
    if not options.command or options.ctx is not None:
        return False
    return not (options.command.served or as_written(options, model)).tokens


def written_slots(command: OwnCommand) -> int | None:
    """None where the command leaves the number to llama-server."""
    return _count(last_values(command.flags), "--parallel") or None


def written_context(command: OwnCommand) -> tuple[Option, ...]:
    if command.context_flags or not command.ctx:
        return command.context_flags
    return (("-c", str(command.ctx * (written_slots(command) or 1))),)


def as_written(options: Options, model: Model | None) -> Served:
    """What a current llama-server would give the user's command, as far as its words tell."""
    assert options.command
    flags = [*written_context(options.command), *options.command.flags]
    given, own_slots = last_values(flags), written_slots(options.command)
    slots = own_slots or _AUTOMATIC_SLOTS
    switches = [name_of(option[0]) for option in flags if name_of(option[0]) in ("--kv-unified", "--no-kv-unified")]
    unified = not own_slots or switches[-1:] == ["--kv-unified"]
    trained, per_slot = _trained(flags, model), _count(given, "--kv-unified-per-slot")
    if _count(given, "--ctx-size"):
        tokens = _count(given, "--ctx-size")
    elif per_slot and "--ctx-size" not in given:
        tokens = per_slot * slots
    elif given.get("--fit") in FALSE:
        tokens = trained
    elif "--ctx-size" in given:  # -c 0 is the model's whole context, and --fit may not shrink it
        tokens = trained if unified else trained * slots
    else:
        tokens = 0
    return Served(tokens=tokens, slots=slots, unified=unified, longest=longest_context(options, model))


def longest_context(options: Options, model: Model | None) -> int:
    """The most that llama-server gives one conversation: what was trained for, or more by YaRN. 0 if unknown."""
    command = options.command
    if command and command.served:
        return command.served.longest
    flags = [*(command.flags if command else ()), *options_of(options.fixed_flags, {})]
    given, trained = last_values(flags), _trained(flags, model)
    if given.get("--rope-scaling") != "yarn":
        return trained
    stretch = _number(given, "--rope-scale") or 1 / (_number(given, "--rope-freq-scale") or 1)
    original = _count(given, "--yarn-orig-ctx") or trained
    return trained if stretch == 1 else int(min(original * stretch, MAX_CONTEXT))


def _trained(flags: list[Option], model: Model | None) -> int:
    overrides = ",".join(value for flag, *values in flags if name_of(flag) == "--override-kv" for value in values)
    lengths = re.findall(r"\.context_length=int:([0-9]{1,9})", overrides)
    if lengths:
        return int(lengths[0])
    return model.trained_context if model else 0


def _count(given: dict[str, str], flag: str) -> int:
    """0 unless it is above that. llama-server reads a number up to its first other character."""
    digits = re.match(r"\s*\+?([0-9]{1,9})", given.get(flag, ""))
    return int(digits[1]) if digits else 0


def _number(given: dict[str, str], flag: str) -> float:
    try:
        number = float(given.get(flag, ""))
    except ValueError:
        return 0
    return number if 0 < number < math.inf else 0
