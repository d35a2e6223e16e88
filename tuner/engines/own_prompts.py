"""The user's own prompts, from a file of plain text or of chat requests. No error here quotes them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tuner.core.errors import InputError
from tuner.core.text import printable, read_text, tidy

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_NEXT_VALUE = re.compile(r"[^\s,]")


# These classes mirror the requests of OpenAI's API, and the lines of its batch files.
@dataclass(frozen=True)
class _Part:
    text: str = ""  # An image has none.


@dataclass(frozen=True)
class _Message:
    content: str | list[_Part] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""


@dataclass(frozen=True)
class _Request:
    messages: tuple[_Message, ...] = ()
    prompt: str = ""
    body: "_Request | None" = None

    def text(self) -> str:
        if self.body:
            return self.body.text()
        texts = [self.prompt, *(message.text() for message in self.messages)]
        return tidy("\n\n".join(text for text in texts if text)).strip()


def read_prompts(path: str) -> list[str]:
    """Return the prompts in a file. Plain text is one prompt, and JSON has one for each request.

    Raises InputError if the file cannot be read, or holds no prompt.
    """
    name = printable(path)
    text = read_text(path).rstrip()
    if not Path(path).is_file():
        raise InputError(f"{name} can be read only once, and the prompts are needed again. Save them in a file.")
    if not text:
        raise InputError(f"{name} is empty. Put a prompt in it, or one chat request on each line.")
    is_json = Path(path).suffix.lower() in _JSON_ENDINGS or _STARTS_AS_JSON.match(text)
    if not is_json:
        return [text]
    prompts = []
    for number, request in enumerate(_requests(text, name), start=1):
        if not request.text():
            raise InputError(f'Request {number} in {name} has no text. Give each one "messages" or a "prompt".')
        prompts.append(request.text())
    if not prompts:
        raise InputError(f"{name} holds no request. Write one on each line.")
    return list(dict.fromkeys(prompts))


def _requests(text: str, name: str) -> list[_Request]:
    """Return the requests in a series of JSON values, each of which is a request or a list of them."""
    # Tidying turns Unicode's own line separators into line ends, which a strict decoder refuses in a string.
    decoder = json.JSONDecoder(strict=False)
    requests: list[_Request] = []
    position = 0
    while start := _NEXT_VALUE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            requests += msgspec.convert(value if isinstance(value, list) else [value], list[_Request])
        except (ValueError, RecursionError, msgspec.ValidationError):
            line = text.count("\n", 0, start.start()) + 1
            raise InputError(
                f"In {name}, line {line:,} is not a chat request. Write one on each line, "
                'as in {"messages": [{"role": "user", "content": "Hello"}]}.'
            ) from None
    return requests
