"""A llama-server that reads the user's own text, and saves its first slot for another server to restore."""

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from tuner.core.knobs import Config
from tuner.core.text import tidy
from tuner.engines.completion import Completion
from tuner.engines.protocol import POLL_SECONDS, Job, Progress, failure_of
from tuner.engines.server import ServerEngine
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.log import LoadReport
from tuner.records.engine_info import Ability
from tuner.records.setup import Setup

T = TypeVar("T")
_FILE = {"filename": "prompt"}
# Both keep copies of a prompt to go back to. Nothing goes back here, and checkpoints would swell the saved slot.
_NO_COPIES = {"--cache-ram": Ability.PROMPT_CACHE, "--ctx-checkpoints": Ability.CHECKPOINTS}


class Refusal(Exception):
    """The server is well, but would not do that. The message is its own."""


@dataclass(frozen=True)
class _Templated:
    prompt: str


@dataclass(frozen=True)
class _Tokenised:
    tokens: list[int]


@dataclass(frozen=True)
class _Saved:
    n_written: int


@dataclass(frozen=True)
class _Error:
    message: str


@dataclass(frozen=True)
class _Refused:
    error: _Error


def slot_argv(setup: Setup, config: Config) -> list[str]:
    """Without the address and the folder for the slot."""
    given = last_values(kept_options(setup))
    unset = [flag for flag, ability in _NO_COPIES.items() if setup.engine.dialect.can(ability) and flag not in given]
    return [*server_argv(setup, config), *(word for flag in unset for word in (flag, "0"))]


class SlotEngine(ServerEngine):
    def __init__(self, setup: Setup, folder: Path) -> None:
        super().__init__(setup)
        self._folder = folder

    def load(self, config: Config) -> Job[LoadReport]:
        report = yield from super().load(config)
        assert self.child
        self.child.is_output_private = True  # from here on, it may be given the user's prompt
        return report

    def tokenise(self, text: str, as_chat: bool) -> Job[list[int]]:
        if as_chat:
            messages = [{"role": "user", "content": text.rstrip()}]
            text = (yield from self._post("/apply-template", {"messages": messages}, _Templated)).prompt
        return (yield from self._post("/tokenize", {"content": text, "add_special": True}, _Tokenised)).tokens

    def save(self) -> Job[int]:
        """Returns the bytes written."""
        return (yield from self._post("/slots/0?action=save", _FILE, _Saved)).n_written

    def restore(self) -> Job[None]:
        yield from self._post("/slots/0?action=restore", _FILE, object)

    def complete(
        self,
        prompt: list[int],
        tokens: int,
        seconds: float = math.inf,
        may_end: bool = False,
        give_up: Callable[[Completion], bool] = lambda _: False,
    ) -> Job[Completion]:
        """After giving up, the server is still at work, and only close() stops it."""
        assert self._server.client and self.child
        completion = Completion(self._server.client, 0, prompt, tokens, seconds, may_end)
        completion.start()
        while completion.is_alive() and not give_up(completion):
            completion.join(POLL_SECONDS)
            parts = [part for part in (completion.prompt, completion.generation) if part]
            yield Progress(sum(part.tokens for part in parts), sum(part.seconds for part in parts))
        if completion.error:
            raise failure_of(self.child, completion.error)
        return completion

    def _argv(self, config: Config) -> list[str]:
        return [*slot_argv(self._setup, config), "--slot-save-path", str(self._folder)]

    def _post(self, path: str, body: dict[str, Any], kind: type[T]) -> Job[T]:
        client, child = self._server.client, self.child
        assert client and child
        answers: list[httpx.Response] = []

        def ask() -> None:
            with contextlib.suppress(httpx.HTTPError, RuntimeError, OSError):
                answers.append(client.post(path, json=body, timeout=None))

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        while asking.is_alive():
            asking.join(POLL_SECONDS)
            yield None
        if not answers:
            raise failure_of(child, "dropped the connection")
        try:
            if answers[0].is_success:
                return msgspec.json.decode(answers[0].content, type=kind)
            cause = msgspec.json.decode(answers[0].content, type=_Refused).error.message
        except (msgspec.DecodeError, UnicodeDecodeError):
            cause = f"it answered {answers[0].status_code} with something that cannot be read"
        raise Refusal(" ".join(tidy(cause[:200]).split()).rstrip("."))
