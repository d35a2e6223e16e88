"""Taking user names out of the paths in a text."""

import contextlib
import getpass
import re
from collections.abc import Callable, Sequence
from pathlib import Path

STAND_IN = "USER"
_WORD = r"[^/\\\s:;,\"]{1,64}"
# The folders that are named after a user. A name of several words is known only by the end of the folder after it.
_HOME = re.compile(
    rf"[/\\](?:home|users|media|documents and settings)[/\\]+(?=({_WORD}))((?:{_WORD} ){{1,3}}{_WORD}(?=[/\\]|$))?",
    re.IGNORECASE,
)


def anonymiser(texts: Sequence[str]) -> Callable[[str], str]:
    """It knows who is logged in, and whoever has a home folder in `texts`: a session may come from elsewhere."""
    names = {name.rstrip(".") for text in texts for found in _HOME.findall(text) for name in found}
    with contextlib.suppress(OSError, KeyError, ImportError, RuntimeError):  # an account without a name or a home
        names.add(Path.home().name)
        names.add(getpass.getuser())
    if not (known := "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))):
        return lambda text: text
    in_a_folder = rf"(?<![^\W_])(?:{known})(?![^\W_])(?=[^\s/\\]*[/\\])"
    at_the_end = rf"(?<=[/\\~])(?:{known})(?![\w-])"
    pattern = re.compile(f"{in_a_folder}|{at_the_end}", re.IGNORECASE)
    return lambda text: pattern.sub(STAND_IN, text)
