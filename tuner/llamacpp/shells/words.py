"""What the writers for the three shells share."""

import re
from collections.abc import Sequence

from tuner.core.errors import InputError

# Pasted as they are, these would act as keys or end the line. Surrogates stand for bytes that are not UTF-8.
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

_LONGEST_QUOTE = 80


def missing_secret_message(name: str) -> str:
    return f"Set {name} first. The server is not started without it."


def refuse_if_found(pattern: str, words: Sequence[str], reason_and_remedy: str) -> None:
    """Raises InputError if any of the words holds the pattern."""
    for word in words:
        if found := re.search(pattern, word):
            raise InputError(f"{word[:_LONGEST_QUOTE]!r} holds {found[0]!r}: {reason_and_remedy}.")


def quoted_for_windows(word: str) -> str:
    """Quotes a word for a Windows program, which splits its command line itself.

    Unlike subprocess.list2cmdline, it always quotes, and it leaves each % outside the quotes: "a"%"PATH"%"b" names no
    variable, so neither cmd nor PowerShell expands it.
    """
    # Backslashes are doubled wherever a quote follows them.
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    escaped = re.sub(r"(\\+)(?=%|\Z)", r"\1\1", escaped)
    return '"' + escaped.replace("%", '"%"') + '"'
