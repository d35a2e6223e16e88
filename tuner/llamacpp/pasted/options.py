"""The options that a launch gives llama-server, through its words and its variables."""

import re
from collections.abc import Mapping, Sequence

from tuner.llamacpp.flag_table import FLAGS
from tuner.llamacpp.flags import PLACEHOLDER_STARTS, Option, is_flag, is_flag_variable, option_for, parse
from tuner.llamacpp.pasted.command import settings_of
from tuner.llamacpp.pasted.launch import MOST_WORDS, Launch
from tuner.llamacpp.secrets import without_secrets

_PASSES_NOTHING = ("$@", "--", "--%", "")


def launch_options(launch: Launch) -> list[Option]:
    """Returns the options without their secrets. Those of variables come first, because flags override them."""
    options, _ = _options_and_strays(launch.words)
    return without_secrets([*options_of_variables(launch.environment), *options])


def stray_words(launch: Launch) -> list[str]:
    """Returns the words that belong to no flag."""
    _, strays = _options_and_strays(launch.words)
    return strays


def options_of_variables(environment: Mapping[str, str]) -> list[Option]:
    """Returns the options that llama-server takes from these variables, secrets included."""
    options = [option_for(name, value) for name, value in environment.items() if is_flag_variable(name)]
    return [option for option in options if option]


def sets_something(launch: Launch) -> bool:
    """Returns False for a start that only asks for --version, and for another program that happens to share a flag."""
    options = launch_options(launch)
    if settings_of(options):
        return True
    if "llama" not in launch.program:
        return False
    if options:
        return any(option[0] in FLAGS for option in options)
    # Its flags may all be in a file or a variable that we cannot see.
    return bool(launch.unread_files) or any(word.startswith(PLACEHOLDER_STARTS) for word in stray_words(launch))


def _options_and_strays(words: Sequence[str]) -> tuple[list[Option], list[str]]:
    options: list[Option] = []
    strays = []
    previous: Option = ()
    for option in parse(words[:MOST_WORDS], forgiving=True):
        word, *values = option
        if not is_flag(word):
            if _is_scale_of(previous, word):
                options[-1] = (previous[0], f"{previous[1]}:{word}")
            elif word not in _PASSES_NOTHING:
                strays.append(word)
        elif word in FLAGS and values and not FLAGS[word].values:  # as in --jinja=true
            if switch := option_for(word, values[0]):
                options.append(switch)
        else:
            options.append(option)
        previous = option
    return options, strays


def _is_scale_of(option: Option, word: str) -> bool:
    """Older builds took the scale of an adapter as a second value, as in `--lora-scaled a.gguf 0.5`."""
    return len(option) == 2 and option[0].endswith("-scaled") and bool(re.fullmatch(r"-?[0-9.]+", word))
