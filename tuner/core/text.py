"""Text as people save and paste it: any encoding, any line ends, with a terminal's colour codes."""

import codecs
import locale
import re
import sys
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.units import MIB

LIMIT_BYTES = 16 * MIB

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE = 1 << 16
_NEVER_IN_TEXT = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_LINE_END = re.compile(r"\r{0,2}\n|[\r\x85\u2028\u2029]")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)|[()][0-~])")
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\ud800-\udfff]")


def read_text(path_or_dash: str, limit_bytes: int = LIMIT_BYTES) -> str:
    """A file, or standard input for `-`, decoded and tidied."""
    name = "Standard input" if path_or_dash == "-" else tidy(path_or_dash).replace("\n", " ")
    try:
        if path_or_dash != "-":
            with Path(path_or_dash).expanduser().open("rb") as file:
                data = file.read(limit_bytes + 1)
        else:
            data = sys.stdin.buffer.read(limit_bytes + 1) if sys.stdin else b""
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
    try:
        return tidy(decode(data))
    except InputError:
        raise InputError(f"{name} is not text. Unpack it, or save it as plain text.") from None


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, or a legacy code page. Nothing else is changed."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None) or _wide_encoding(data)
    text = data.decode(encoding, "replace") if encoding else _decode_narrow(data)
    sample = text[:_SAMPLE]
    if len(_NEVER_IN_TEXT.findall(sample)) > len(sample) / 50 or sample.count("\0") > len(sample) * 0.6:
        raise InputError("This is not text. Unpack it, or save it as plain text.")
    # Zero bytes remain where PowerShell's >> has added UTF-16 to a narrow file.
    return text.removeprefix("\ufeff").replace("\0", "")


def tidy(text: str) -> str:
    """Lines end in \\n. Colour codes go, and so does whatever else a terminal would obey or not show."""
    return _UNSEEN.sub("", _TERMINAL_CODE.sub("", _LINE_END.sub("\n", text)))


def printable(text: str) -> str:
    """On one line, with a space for each character that cannot be shown."""
    return "".join(character if character.isprintable() else " " for character in text)


def _wide_encoding(data: bytes) -> str | None:
    """Without a mark, the zero bytes of digits, spaces and Latin letters show the width and the order."""
    sample = data[:_SAMPLE]
    if len(sample) < 2 or b"\0" not in sample:
        return None
    if len(sample) >= 4 and not any(sample[3::4]) and max(sample[2::4]) <= 0x10 and any(sample[0::4]):
        return "utf-32-le"
    if len(sample) >= 4 and not any(sample[0::4]) and max(sample[1::4]) <= 0x10 and any(sample[3::4]):
        return "utf-32-be"
    start = sample[:256]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) >= len(start) / 8 and max(even, odd) > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_narrow(data: bytes) -> str:
    text = data.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    # A log may cut a character in half and still be UTF-8. In a legacy code page, hardly any sequence is valid.
    if broken <= len(text) - len(text.encode("ascii", "ignore")) - broken or not broken:
        return text
    return data.decode(locale.getencoding() if sys.platform == "win32" else "cp1252", "replace")
