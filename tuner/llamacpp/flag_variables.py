"""The LLAMA_ARG_ variables of the user's shell, from which llama-server takes flags that are not in its command."""

import os
import re

from tuner.llamacpp.flag_table import look_up
from tuner.llamacpp.flags import Option, option_for
from tuner.llamacpp.secrets import shown

_VARIABLE = re.compile("LLAMA_ARG_[A-Z0-9_]{1,60}")
_GUARDS_THE_SERVER = re.compile("KEY|SSL|HOST$|CORS|CONNECT")


def variable_options() -> dict[str, Option]:
    """Returns the option that each LLAMA_ARG_ variable of this process amounts to."""
    options = {}
    for name, value in sorted(os.environ.items()):
        option = option_for(name, value) if _VARIABLE.fullmatch(name) else None
        if option:
            options[name] = option
    return options


def variables_to_unset() -> tuple[dict[str, str], list[str]]:
    """Returns the variables that the export must unset because trials run without them, and warnings on all of them.

    Each variable has an empty value, as in `FixedFlags.environment`.
    """
    options = variable_options()
    to_unset = {name: option for name, option in options.items() if _affects_speed(name)}
    to_keep = {name: option for name, option in options.items() if name not in to_unset}
    warnings = []
    if to_unset:
        warnings.append(_warning(to_unset, "unsets that"))
    if to_keep:
        warnings.append(_warning(to_keep, "will take that up, if it is still set"))
    return dict.fromkeys(to_unset, ""), warnings


def may_be_unset(name: str) -> bool:
    """Returns whether any version's export could unset it without taking away a key, an address or a certificate."""
    if not _VARIABLE.fullmatch(name):
        return False
    return not _GUARDS_THE_SERVER.search(name.replace("NO_HOST", ""))  # --no-host is about buffers


def _affects_speed(variable: str) -> bool:
    option = option_for(variable, "1")
    if option is None:
        return False
    flag = look_up(option[0])
    return flag.effect == "computes" or flag.affects_speed


def _warning(options: dict[str, Option], what_the_export_does: str) -> str:
    listed = ", ".join(f"{name} ({shown(option)})" for name, option in options.items())
    return (
        f"The shell that started the tuning sets {listed}. "
        f"Trials run without it, and the export {what_the_export_does}."
    )
