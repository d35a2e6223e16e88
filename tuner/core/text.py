"""Text as people save and paste it: any encoding, any line ends, with a terminal's colour codes."""

import locale
import math
import re
import sys
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.units import MIB

LIMIT_BYTES = 16 * MIB

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# A command has too few letters to choose among all code pages, so only the likely ones are offered. On Windows that is
# the system's own. GB2312 is the everyday part of GBK, whose other byte pairs also match Western words such as "niño".
_CODE_PAGES = [locale.getencoding()] if sys.platform == "win32" else ["cp1252", "cp1251", "gb2312"]
# Code page 437 accepts any bytes, so a log in which llama.cpp has cut a character in half is still read.
_ENCODINGS = [*_UNICODE, *_CODE_PAGES, "cp437"]

_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]{0,64}m")
_CONTROL_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_SAMPLE_CHARACTERS = 1 << 16
_MAX_CONTROL_SHARE = 0.02
_MAX_ZERO_SHARE = 0.6  # PowerShell's >> adds UTF-16 to a file of any encoding, which leaves up to half as zero bytes

_LINE_END = re.compile(r"\r{0,2}\n|[\r\x85\u2028\u2029]")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)|[()][0-~])")
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\ud800-\udfff]")


def read_text(path_or_dash: str, limit_bytes: int = LIMIT_BYTES) -> str:
    """Return the decoded and tidied text of a file, or of standard input for `-`. Raises InputError."""
    name = "Standard input" if path_or_dash == "-" else tidy(path_or_dash).replace("\n", " ")
    try:
        data = _read_bytes(path_or_dash, limit_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {name}. Check its name and folder.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}. Name a text file that you may read.") from None
    if data.startswith(b"GGUF") and b"\0" in data[:8]:
        raise InputError(f"{name} is a GGUF model, not text. Give a text file here.")
    if len(data) > limit_bytes:
        limit = f"{limit_bytes / MIB:g} MiB" if limit_bytes >= MIB else f"{limit_bytes:,} bytes"
        raise InputError(f"{name} is larger than {limit}. Cut it down to the part that matters.")
    # Colour codes go first, because they make a log look garbled in its true encoding.
    text = decode(_COLOUR_CODE.sub(b"", data))
    if _is_binary(text):
        raise InputError(f"{name} is not text. Unpack it, or save it as plain text.")
    return tidy(text)


def decode(data: bytes) -> str:
    """Decode UTF-8, -16 or -32, with or without a byte order mark, or a legacy code page."""
    import charset_normalizer  # It is slow to import, and most commands read no text.

    # Logs and tables are not prose, so no encoding is ruled out for looking messy. Nor is a "charset=" in them obeyed.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Bytes are hardly ever valid UTF-8 by chance, however odd their words look. UTF-16 may be, but has zero bytes.
    as_utf_8 = [match for match in matches if match.encoding == "utf_8" and b"\0" not in data]
    return str(as_utf_8[0] if as_utf_8 else matches.best())


def tidy(text: str) -> str:
    """End all lines with \\n, and remove colour codes and whatever else a terminal would obey or not show."""
    text = text.replace("\0", "")  # They may stand between the two characters of a line end.
    text = _LINE_END.sub("\n", text)
    text = _TERMINAL_CODE.sub("", text)
    return _INVISIBLE.sub("", text)


def printable(text: str) -> str:
    """Return the text on one line, with a space for each character that cannot be shown."""
    return "".join(character if character.isprintable() else " " for character in text)


def _read_bytes(path_or_dash: str, count: int) -> bytes:
    if path_or_dash == "-":
        return sys.stdin.buffer.read(count) if sys.stdin else b""
    with Path(path_or_dash).expanduser().open("rb") as file:
        return file.read(count)


def _is_binary(text: str) -> bool:
    sample = text[:_SAMPLE_CHARACTERS]
    controls = len(_CONTROL_CHARACTER.findall(sample))
    return controls > _MAX_CONTROL_SHARE * len(sample) or sample.count("\0") > _MAX_ZERO_SHARE * len(sample)
