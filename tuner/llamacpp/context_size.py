"""The context and the slots that a command gets from llama-server, and the workload that keeps them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.options import Options, OwnCommand, Served
from tuner.core.workload import MAX_CONTEXT, Workload, make_workload
from tuner.llamacpp.flags import FALSE, Option, all_values, last_values, parse
from tuner.models.model import Model

_AUTOMATIC_SLOTS = 4  # what a current llama-server takes without -np


def workload_for(options: Options, model: Model | None) -> Workload:
    """Returns the workload to tune for. With a command of the user's own, it has that command's context and slots.

    Where only llama-server knows the context and has not been asked yet, the preset's stands in.
    """
    command = options.command
    if not command:
        return _workload(options, model, options.ctx, options.users)

    served = command.served or as_written(options, model)
    own_slots = written_slots(command)
    own_users = own_slots or 1
    # Automatic slots that share a cache are there for one user, who can fill all of it.
    shares_of_cache = own_users if served.unified else served.slots
    per_slot = _count(last_values(command.context_flags), "--kv-unified-per-slot")
    slot_limit = min(served.longest or MAX_CONTEXT, per_slot or MAX_CONTEXT)

    keeps_own_context = options.ctx is None and served.tokens > 0
    ctx = min(served.tokens // shares_of_cache, slot_limit) if keeps_own_context else options.ctx
    users = own_users if options.users is None else options.users
    workload = _workload(options, model, ctx, users)
    keeps_own_slots = options.users is None or options.users == own_slots
    if not keeps_own_slots:
        return workload

    total = min(served.tokens, served.slots * slot_limit) if keeps_own_context else workload.ctx * shares_of_cache
    return replace(
        workload,
        auto_slots=0 if own_slots else served.slots,
        auto_unified=served.unified and not own_slots,
        spare_ctx=total - workload.ctx * users,
    )


def is_left_to_the_server(options: Options, model: Model | None) -> bool:
    """Returns whether only llama-server can tell the context of the user's command."""
    if not options.command or options.ctx is not None:
        return False
    served = options.command.served or as_written(options, model)
    return not served.tokens


def written_slots(command: OwnCommand) -> int | None:
    """Returns the command's -np, or None if it leaves the number to llama-server."""
    return _count(last_values(command.flags), "--parallel") or None


def written_context(command: OwnCommand) -> tuple[Option, ...]:
    """Returns the command's flags for the context. Older sessions stored only the context of each user."""
    if command.context_flags or not command.ctx:
        return command.context_flags
    total = command.ctx * (written_slots(command) or 1)
    return (("-c", str(total)),)


def as_written(options: Options, model: Model | None) -> Served:
    """Returns what a current llama-server would give the user's command, as far as its words tell."""
    assert options.command
    flags = [*written_context(options.command), *options.command.flags]
    given = last_values(flags)
    own_slots = written_slots(options.command)
    slots = own_slots or _AUTOMATIC_SLOTS
    unified = not own_slots or "--kv-unified" in given
    trained = _trained_context(flags, model)
    per_slot = _count(given, "--kv-unified-per-slot")
    if _count(given, "--ctx-size"):
        tokens = _count(given, "--ctx-size")
    elif per_slot and "--ctx-size" not in given:
        tokens = per_slot * slots
    elif given.get("--fit") in FALSE:
        tokens = trained
    elif "--ctx-size" in given:  # -c 0 is the model's whole context, and --fit may not shrink it
        tokens = trained if unified else trained * slots
    else:
        tokens = 0  # --fit decides by the memory that is free
    return Served(tokens=tokens, slots=slots, unified=unified, longest=longest_context(options, model))


def longest_context(options: Options, model: Model | None) -> int:
    """Returns the most that llama-server gives one conversation, or 0 if that is unknown.

    That is what the model was trained for, or more with YaRN.
    """
    command = options.command
    if command and command.served:
        return command.served.longest
    own_flags = command.flags if command else ()
    flags = [*own_flags, *parse(options.fixed_flags)]
    given = last_values(flags)
    trained = _trained_context(flags, model)
    stretch = _yarn_stretch(given)
    if stretch == 1:
        return trained
    original = _count(given, "--yarn-orig-ctx") or trained
    return int(min(original * stretch, MAX_CONTEXT))


def _workload(options: Options, model: Model | None, ctx: int | None, users: int | None) -> Workload:
    longest = longest_context(options, model)
    lengths = options.prompt_tokens, options.gen_tokens, options.cached_tokens
    return make_workload(longest, options.preset, ctx, users, *lengths, text=options.text_kind)


def _yarn_stretch(given: dict[str, str]) -> float:
    """Returns the factor by which YaRN lengthens the context, which is 1 without it."""
    if given.get("--rope-scaling") != "yarn":
        return 1
    if scale := _positive_number(given, "--rope-scale"):
        return scale
    if frequency_scale := _positive_number(given, "--rope-freq-scale"):
        return 1 / frequency_scale
    return 1


def _trained_context(flags: Sequence[Option], model: Model | None) -> int:
    """Returns the model's own context length, or the one that --override-kv puts in its place."""
    overrides = ",".join(all_values(flags, "--override-kv"))
    if overridden := re.search(r"\.context_length=int:([0-9]{1,9})", overrides):
        return int(overridden[1])
    return model.trained_context if model else 0


def _count(given: dict[str, str], flag: str) -> int:
    """Returns the flag's value, or 0 if it is missing or negative. Like llama-server, it reads only leading digits."""
    digits = re.match(r"\s*\+?([0-9]{1,9})", given.get(flag, ""))
    return int(digits[1]) if digits else 0


def _positive_number(given: dict[str, str], flag: str) -> float | None:
    try:
        number = float(given.get(flag, ""))
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
