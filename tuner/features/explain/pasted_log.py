"""Undoes what terminals, services and containers do to a log before it is pasted, and quotes its lines."""

import json
import re
from collections import Counter

from tuner.core.logs import without_secrets
from tuner.core.text import printable, tidy

_LONGEST_LINE = 1000  # longer lines hold prompts and templates
# A colour code whose escape character was spelt out or lost on the way.
_SPELLED_COLOUR = re.compile(r"(?:\\033|\\x1b|\\u001b|\\e|#033|\^\[|←|␛)?\[\d{1,3}(?:;\d{1,3}){0,5}m")
_LONGEST_QUOTE = 280
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_COMPOSE_PREFIX = re.compile(r"^([A-Za-z0-9][\w.-]{0,60}) {1,40}\|(?: |$)", re.MULTILINE)
_JOURNAL_TIME = rf"\S{{2,9}} {{1,2}}\d\d? {_CLOCK}|{_ISO_TIME}"
_CARRIERS = (
    rf"(?:{_JOURNAL_TIME}) [\w.-]{{1,64}} (?:[\w.@-]{{1,64}}\[\d{{1,9}}\]|kernel):",  # the journal
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6,9}(?:Z|[+-]\d\d:\d\d)(?: std(?:out|err) [FP])?",  # Docker and Kubernetes
    r"\[(?:pod/[\w./-]{1,200}| {0,4}\d{1,5})\]",  # kubectl, and a router that names its child by its port
)
_CARRIER_PREFIX = re.compile(rf"^(?:(?:{'|'.join(_CARRIERS)})(?: |$)){{1,3}}", re.MULTILINE)
# These are the time and the source that each program puts before a message.
_STAMPS = (
    r"[\d.]{10,20} [A-Z]",  # llama.cpp
    r"time=\S+ level=\w+ source=\S+",  # Ollama
    rf"\(\w+ pid=\d+\)|[A-Z]+ \d\d-\d\d {_CLOCK} \S+\]",  # vLLM
    rf"{_CLOCK} [A-Z]+:(?: \d+ \w+:)?",  # MAX Serve
    rf"\[?{_ISO_TIME}\]?(?: \[\w+\])?",  # LM Studio, and Docker Desktop
)
_STAMP = re.compile(rf"^(?:(?:{'|'.join(_STAMPS)}) ){{1,2}}")
_MESSAGE_KEYS = ("msg", "log", "MESSAGE")  # as llama-server, Docker and journalctl write JSON


def unwrapped(text: str) -> str:
    """Returns the text as its program wrote it, without the JSON or the prefixes of whatever carried it."""
    text = _SPELLED_COLOUR.sub("", "\n".join(_message_in(line) for line in text.split("\n")))
    # A table's rows look like Compose's lines, but its heading is a word that does not come again.
    services = Counter(_COMPOSE_PREFIX.findall(text))
    if all(count > 1 or name[-1].isdigit() for name, count in services.items()) and not any(map(str.isdigit, services)):
        text = _COMPOSE_PREFIX.sub("", text)
    return _CARRIER_PREFIX.sub("", text)


def clean_log(text: str) -> str:
    """Returns the log's messages with single spaces, and without empty lines."""
    lines = (" ".join(line.split())[:_LONGEST_LINE] for line in text.split("\n"))
    return "\n".join(filter(None, lines))


def line_around(match: re.Match[str]) -> str:
    """Returns the line in which a match begins."""
    text = match.string
    first = text.rfind("\n", 0, match.start()) + 1
    last = text.find("\n", match.start() + 1)
    return text[first:last] if last >= 0 else text[first:]


def quote_of(match: re.Match[str]) -> str:
    """Returns the line of a match to be shown: without its time stamp or any key, and cut around the match."""
    line = _STAMP.sub("", line_around(match).strip(), count=1)
    position = line.find(match[0].strip().partition("\n")[0])
    line = without_secrets(printable(line), ())
    if position > _LONGEST_QUOTE // 2 and len(line) > _LONGEST_QUOTE:
        line = "… " + line[position - _LONGEST_QUOTE // 4 :].partition(" ")[2]
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE].rsplit(" ", 1)[0] + " …"


def json_object(text: str) -> dict[str, object]:
    """Returns the JSON object that the text is, or an empty one if it is anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _message_in(line: str) -> str:
    is_json_record = line.startswith('{"') and ('"log"' in line or '"MESSAGE"' in line)
    if not is_json_record:
        return line
    record = json_object(line)
    message = next((record[key] for key in _MESSAGE_KEYS if key in record), None)
    return tidy(message) if isinstance(message, str) else line
