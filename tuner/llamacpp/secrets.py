"""Keeps keys and tokens out of the flags that are shown or stored. A variable's name stands in for each."""

import re
from collections.abc import Iterable, Sequence

from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import SOUNDS_SECRET, Option

# For each flag that holds a secret, the variable from which llama-server can read it instead.
SECRETS = {flag.name: flag.secret_variable for flag in FLAGS.values() if flag.secret_variable}
KEY_FLAGS = frozenset({"--api-key", "--api-key-file"})

_LONGEST_QUOTE = 200
_SHORTEST_KEY = 7  # a shorter one may be an ordinary word
_LOGIN_OR_QUERY_OF_URL = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?\S*=\S*")


def secret_of(option: Option) -> str | None:
    """Returns the variable that stands in for the option's secret, or None if no secret was taken out of it."""
    variable = look_up(option[0]).secret_variable
    if variable and option[1:] == (f"${variable}",):
        return variable
    return None


def secrets_in(options: Iterable[Option]) -> tuple[str, ...]:
    """Returns each variable that stands in for a secret, once."""
    variables = [secret_of(option) for option in options]
    return tuple(dict.fromkeys(variable for variable in variables if variable))


def without_secret(option: Option) -> Option:
    """Returns the option with a variable in place of its secret, and with no login or query in a URL."""
    flag, *values = option
    if flag not in FLAGS and values and any(SOUNDS_SECRET.search(word) for word in option):
        flag = "--hf-token" if "hf" in flag else "--api-key"  # it is a slip such as --apikey
    if _holds_secret(flag, values):
        return flag, f"${look_up(flag).secret_variable}"
    return flag, *(_without_login(value) for value in values)


def without_secrets(options: Sequence[Option]) -> list[Option]:
    """Applies `without_secret` to each option, and also hides a key that is repeated within another flag's value."""
    secret_values = [option[1] for option in options if name_of(option[0]) in SECRETS and len(option) > 1]
    keys = {value for value in secret_values if len(value) >= _SHORTEST_KEY}
    cleaned = []
    for option in options:
        flag, *values = without_secret(option)
        # The model's path and the names of variables have to stay whole.
        if name_of(flag) not in (*SECRETS, "--model"):
            for key in keys:
                values = [value.replace(key, "KEY") for value in values]
        cleaned.append((flag, *values))
    return cleaned


def shown(option: Option) -> str:
    """Returns the option as a message may quote it."""
    return " ".join(without_secret(option))[:_LONGEST_QUOTE]


def _holds_secret(flag: str, values: list[str]) -> bool:
    name = name_of(flag)
    if name == "--ui-config":  # the settings of the web page seldom hold a key
        return values == [f"${SECRETS[name]}"] or bool(SOUNDS_SECRET.search("".join(values)))
    return name in SECRETS


def _without_login(value: str) -> str:
    if re.match("https?://", value):
        return _LOGIN_OR_QUERY_OF_URL.sub("", value)
    return value
