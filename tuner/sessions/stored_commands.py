"""Whether the flags and commands in a session file are safe, and agree with each other.

Nothing is derived anew and compared, because the version that wrote the file may have sorted flags by other tables.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tuner.core.knobs import Config
from tuner.llamacpp.fixed_flags import CPU_ONLY, FITTING, KNOB_OF, LOCAL_PAGES_ONLY
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flag_variables import may_be_unset
from tuner.llamacpp.flags import Option, parse
from tuner.llamacpp.own_command import names_its_model_plainly
from tuner.llamacpp.secrets import SECRETS, secret_of
from tuner.llamacpp.translation import translate, with_every_flag
from tuner.llamacpp.variables import is_harmless
from tuner.records.setup import Setup

_CHOSEN_BY_TUNING = ("--parallel", "--kv-unified-per-slot", *FITTING)
_CACHE_LIMITS = ("--ctx-checkpoints", "--cache-ram")


def flags_are_safe(setup: Setup) -> bool:
    """Whether trials would only compute, and the export would neither run a variable as code nor lose its key."""
    fixed, command = setup.fixed, setup.options.command
    in_trials = [*_options(setup, fixed.kept), *_options(setup, setup.yours.flags if setup.yours else ())]
    if any(not flag.startswith("-") or (flag in FLAGS and _acts_or_serves(flag)) for flag, *_ in in_trials):
        return False
    if not all(is_harmless(name, value) for name, value in fixed.environment.items() if value):
        return False
    if not all(may_be_unset(name) for name, value in fixed.environment.items() if not value):
        return False
    if not set(fixed.secrets) <= set(SECRETS.values()) or fixed.safeguards not in ((), LOCAL_PAGES_ONLY):
        return False
    if not command:
        return True
    needed = {secret_of(option) for option in command.flags if option} - {None}
    has_its_variables = command.environment.items() <= fixed.environment.items()
    return needed <= set(fixed.secrets) and names_its_model_plainly(command) and has_its_variables


def flags_agree(setup: Setup) -> bool:
    """Whether the sorted flags are those that were given, so that what the user accepts is what runs."""
    fixed, command, accepted = setup.fixed, setup.options.command, setup.engine.dialect.flags
    if bool(command) != bool(setup.yours):
        return False
    pasted = [option for option in command.flags if option and not secret_of(option)] if command else []
    given = [*pasted, *_options(setup, setup.options.fixed_flags)]
    # Without a llama-server at hand, a command was written for any build.
    dialect = setup.engine.dialect
    translated = translate(given, dialect if dialect.is_at_hand else with_every_flag(dialect)).options
    stored = _held(_options(setup, (*fixed.kept, *fixed.export_only)))
    # A flag that was lost then may have another spelling in today's tables.
    unchanged = [option for option in given if option in translated and option[0] in accepted]
    if not _held(unchanged) <= stored <= _held([*given, *translated]):
        return False
    kept = _options(setup, fixed.kept)
    rules = [rule for flag, *values in kept if name_of(flag) == "--override-tensor" for rule in values]
    if fixed.overrides and ",".join(fixed.overrides) != ",".join(rules):
        return False
    return not setup.yours or _held(_options(setup, setup.yours.flags)) == _held(kept)


def command_agrees(setup: Setup, config: Config, argv: Sequence[str]) -> bool:
    """Whether a trial's or an export's words are the set-up's flags and this setting of the knobs, and no more."""
    start, fixed, workload = setup.engine.dialect.start, setup.fixed, setup.workload
    sources: list[tuple[str, ...]] = [("-m", setup.model.path)]
    if setup.options.command and setup.options.command.source:
        sources.append(setup.options.command.source)
    heads = [(*start, *source) for source in sources]
    head = next((each for each in heads if tuple(argv[: len(each)]) == each), None)
    if not head:
        return False

    left = Counter(_options(setup, argv[len(head) :]))
    is_yours = setup.yours and config == setup.yours.config != Config()
    needed = Counter(_options(setup, setup.yours.flags if setup.yours and is_yours else fixed.kept))
    if any(flag != "--rpc" for flag, *_ in needed - left):  # a server that is not used is left out
        return False
    left -= needed
    export_only = Counter(_options(setup, fixed.export_only))
    if export_only <= left:
        left -= export_only

    settings = {} if is_yours else (config if config != Config() else fixed.pinned).settings()
    counts = {"--ctx-size": workload.total_ctx, "--parallel": workload.users}
    for option in left.elements():
        name, value = name_of(option[0]), "".join(option[1:])
        if KNOB_OF.get(name) in settings and str(settings[KNOB_OF[name]]) == value:
            del settings[KNOB_OF[name]]
        elif name in counts and re.fullmatch(rf"{counts[name]}(\.[0-9]+)?", value):  # as llama-server reads it
            del counts[name]
        elif name in _CACHE_LIMITS and re.fullmatch("[0-9]{1,9}", value):
            continue
        elif option not in (("--fit", "off"), CPU_ONLY, LOCAL_PAGES_ONLY):
            return False
    return not settings and "--ctx-size" not in counts


def _options(setup: Setup, words: Sequence[str]) -> list[Option]:
    return parse(words, setup.engine.dialect.flags)


def _acts_or_serves(flag: str) -> bool:
    return look_up(flag).effect in ("acts", "serves")


def _held(options: Iterable[Option]) -> set[Option]:
    """In one spelling, and without what a tuning sets itself."""
    named = {(name_of(flag), *values) for flag, *values in options}
    named = {option for option in named if not look_up(option[0]).is_old_load_flag}
    return {option for option in named if option[0] not in (*KNOB_OF, *_CHOSEN_BY_TUNING)}
