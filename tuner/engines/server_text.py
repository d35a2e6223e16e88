"""A llama-server's own chat template and vocabulary. The methods are described in turns.Tokeniser."""

from dataclasses import dataclass

from tuner.engines.loopback import LoopbackServer, Refusal
from tuner.engines.protocol import Job, failure_of
from tuner.engines.turns import Message


# These classes mirror the JSON of llama-server's answers.
@dataclass(frozen=True)
class _Templated:
    prompt: str


@dataclass(frozen=True)
class _Tokenised:
    tokens: list[int]


class ServerTokeniser:
    """Asks the server that is running, so that the user's flags on templates and reasoning apply."""

    def __init__(self, server: LoopbackServer) -> None:
        self._server = server

    def apply_template(self, messages: list[Message]) -> Job[str]:
        try:
            templated = yield from self._server.post("/apply-template", {"messages": messages}, _Templated)
        except Refusal:
            return ""
        return templated.prompt

    def tokenise(self, text: str, is_markup: bool = False, is_start: bool = False) -> Job[list[int]]:
        assert self._server.child
        body = {"content": text, "add_special": is_start, "parse_special": is_markup}
        try:
            tokenised = yield from self._server.post("/tokenize", body, _Tokenised)
        except Refusal:  # Its reason is left out, as it may quote the text.
            raise failure_of(self._server.child, "would not turn text into tokens") from None
        return tokenised.tokens
