"""Writes prose, code and documents without end, from the phrases in texts.toml."""

import functools
import random
import re
import tomllib
from importlib import resources

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# These lists hold sentences, which may begin with a phrase that is written in lower case.
_SENTENCES = ("story", "finding")
_MOST_DRAWS = 20


@functools.cache
def _phrases() -> dict[str, list[str]]:
    return tomllib.loads(resources.files("tuner.engines").joinpath("texts.toml").read_text(encoding="utf-8"))


class Writer:
    """Writes text of one kind. The same seed gives the same text."""

    def __init__(self, kind: str, seed: str) -> None:
        self._kind = kind
        self._random = random.Random(seed)
        self._tasks_given: set[str] = set()

    def passages(self, characters: int) -> str:
        """Return whole passages, of at least that many characters in all."""
        text = ""
        while len(text) < characters:
            text += self._draw(f"{self._kind}_passage", {}) + "\n\n"
        return text

    def task(self) -> str:
        """Return a request that calls for a long reply. None comes twice while new ones are easy to find."""
        for _ in range(_MOST_DRAWS):
            task = self._draw(f"{self._kind}_task", {})
            if task not in self._tasks_given:
                break
        self._tasks_given.add(task)
        return task

    def request_to_go_on(self) -> str:
        """Return a follow-up that suits any earlier reply."""
        return self._draw("go_on", {})

    def _draw(self, name: str, kept: dict[str, str]) -> str:
        """Return an entry of that list, filled in. `kept` holds the entries that last for the whole passage."""
        if name[0].isupper():
            if name not in kept:
                kept[name] = self._draw(name.lower(), kept)
            return kept[name]
        entry = self._random.choice(_phrases()[name])
        text = _PLACEHOLDER.sub(lambda match: self._draw(match[1] or match[2], kept), entry)
        return text[0].upper() + text[1:] if name in _SENTENCES else text
