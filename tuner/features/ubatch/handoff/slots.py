"""A llama-server that reads the user's own text, and saves its first slot for another server to restore."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tuner.core.knobs import Config
from tuner.engines.completion import Completion
from tuner.engines.loopback import Refusal
from tuner.engines.protocol import POLL_SECONDS, Job, Progress, failure_of
from tuner.engines.server import ServerEngine
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.log import LoadReport
from tuner.records.engine_info import Ability
from tuner.records.setup import Setup

_SLOT_FILE = {"filename": "prompt"}
# Both flags keep copies of a prompt to go back to. Nothing goes back here, and checkpoints would swell the saved slot.
_COPYING_FLAGS = {"--cache-ram": Ability.PROMPT_CACHE, "--ctx-checkpoints": Ability.CHECKPOINTS}


@dataclass(frozen=True)
class _Saved:
    """llama-server's answer to saving a slot."""

    n_written: int


def slot_argv(setup: Setup, config: Config) -> list[str]:
    """Return the command of the reader or the writer, without the address and the folder for the slot."""
    argv = server_argv(setup, config)
    given = last_values(kept_options(setup))
    for flag, ability in _COPYING_FLAGS.items():
        if setup.engine.dialect.can(ability) and flag not in given:
            argv += [flag, "0"]
    return argv


class SlotEngine(ServerEngine):
    """Keeps its saved slot in `folder`. A request that the server refuses raises Refusal."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        super().__init__(setup)
        self._folder = folder

    def load(self, config: Config) -> Job[LoadReport]:
        report = yield from super().load(config)
        assert self.child
        self.child.is_output_private = True  # From here on, it may be given the user's prompt.
        return report

    def tokenise(self, text: str, as_chat: bool) -> Job[list[int]]:
        """Return the text's tokens. With `as_chat`, it first becomes a user's message in the chat template."""
        if as_chat:
            text = yield from self._tokeniser.apply_template([{"role": "user", "content": text.rstrip()}])
            if not text:
                raise Refusal("the chat template cannot be applied")
        return (yield from self._tokeniser.tokenise(text, is_markup=True, is_start=True))

    def save(self) -> Job[int]:
        """Save the slot, and return the number of bytes written."""
        saved = yield from self._server.post("/slots/0?action=save", _SLOT_FILE, _Saved)
        return saved.n_written

    def restore(self) -> Job[None]:
        """Restore the slot that this server or an earlier one saved."""
        yield from self._server.post("/slots/0?action=restore", _SLOT_FILE, object)

    def complete(
        self,
        prompt: list[int],
        tokens: int,
        seconds: float = math.inf,
        may_end: bool = False,
        give_up: Callable[[Completion], bool] = lambda _: False,
    ) -> Job[Completion]:
        """Generate after the prompt, as Completion does. After `give_up`, only close() stops the server's work."""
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
