"""Undoes what terminals, services and containers do to a log before it is pasted."""

import json
import re

from tuner.core.text import tidy

_LONGEST_LINE = 1000  # longer lines hold prompts and templates
# A colour code whose escape character was spelt out or lost on the way.
_SPELLED_COLOUR = re.compile(r"(?:\\033|\\x1b|\\u001b|\\e|#033|\^\[|←|␛)?\[\d{1,3}(?:;\d{1,3}){0,5}m")
_MESSAGE_KEYS = ("msg", "log", "MESSAGE")  # as llama-server, Docker and journalctl write JSON


def clean_log(text: str) -> str:
    """Returns the log's messages with single spaces, and without colours, empty lines or JSON around them."""
    lines = []
    for pasted_line in text.split("\n"):
        for line in _message_in(pasted_line).split("\n"):
            if words := line.split():
                lines.append(" ".join(words)[:_LONGEST_LINE])
    return _SPELLED_COLOUR.sub("", "\n".join(lines))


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
