"""The turns of a trial's conversations: real text in the model's chat template, cut to an exact number of tokens."""

import functools
from collections import deque
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tuner.engines.own_prompts import read_prompts
from tuner.engines.prompts import PromptSource
from tuner.engines.protocol import Job
from tuner.engines.writing import Writer
from tuner.records.setup import Setup

Message = dict[str, str]  # a role and a content
Cuttable = TypeVar("Cuttable", str, list[int])

# The template is applied to these words once, to learn what it puts around a message.
_QUESTION = "QUESTIONGOESHERE"
_REPLY = "REPLYGOESHERE"
_FOLLOW_UP = "FOLLOWUPGOESHERE"
# These stand in for the opening, the closing and the text between two turns where a template cannot be applied.
_PLAIN_FRAME = ("User: ", "\n\nAssistant:", "\n\nUser: ")
_CHARACTERS_PER_TOKEN = 4
_MOST_CHARACTERS_AT_ONCE = 50_000
_NEW_SHARE = 0.05  # of a turn at least is our own text, so that it is new even if the user gave only one prompt


class Tokeniser(Protocol):
    """What an engine knows of text, once it has loaded the model."""

    def apply_template(self, messages: list[Message]) -> Job[str]:
        """Return the chat up to where the model's reply begins, or "" if the template cannot be applied."""

    def tokenise(self, text: str, is_markup: bool = False, is_start: bool = False) -> Job[list[int]]:
        """Return the tokens. Only markup may hold special ones, and the start gets those that begin every text."""


@dataclass(frozen=True)
class _Frame:
    """The tokens that the chat template puts around the user's messages."""

    opening: list[int]  # before the first
    closing: list[int]  # after each, up to where the reply begins
    between: list[int]  # from the end of a reply to the next


class Turns:
    """Makes the user's side of conversations, of the workload's kind of text. No turn comes twice.

    Each sitting of a session gets other text.
    """

    def __init__(self, setup: Setup, tokeniser: Tokeniser, sitting: int = 0) -> None:
        self._setup = setup
        self._tokeniser = tokeniser
        self._writer = Writer(setup.workload.text, f"{setup.options.seed} {sitting}")
        self._random_prompts = PromptSource(setup.options.seed)
        self._frame: _Frame | None = None
        self._own_prompts_asked = 0  # in the present conversation

    def exactly(self, count: int, is_first: bool) -> Job[list[int]]:
        """Return a turn of that many tokens: a task, after as much other text as it takes."""
        if self._setup.workload.text == "random":
            return self.random_tokens(count)
        frame = yield from self._learn_frame()
        start = frame.opening if is_first else frame.between
        room = count - len(start) - len(frame.closing)
        if room <= 0:
            # The template alone would fill so short a turn, and would be the same every time.
            return (yield from self._filling(count))
        if is_first:
            self._own_prompts_asked = 0
        task = yield from self._task(room)
        filling = yield from self._filling(room - len(task))
        return [*start, *filling, *task, *frame.closing]

    def follow_up(self, most: int) -> Job[list[int]]:
        """Return a further turn that is only a task, of at most that many tokens."""
        frame = yield from self._learn_frame()
        task = yield from self._task(max(1, most - len(frame.between) - len(frame.closing)))
        return [*frame.between, *task, *frame.closing][-most:]

    def random_tokens(self, count: int) -> list[int]:
        return self._random_prompts.tokens(self._setup.model.vocabulary, count)

    @functools.cached_property
    def _own_prompts(self) -> deque[str]:
        """The user's prompts, the next one first. They are read only once a trial needs them."""
        path = self._setup.options.text_file
        return deque(read_prompts(path) if path else [])

    def _task(self, most: int) -> Job[list[int]]:
        """Return what the model is asked, in at most that many tokens."""
        prompts = self._own_prompts
        if not prompts:
            tokens = yield from self._tokeniser.tokenise(self._writer.task())
            return tokens[-most:]
        if self._own_prompts_asked == len(prompts):
            # Asked the same again, a model would repeat its reply, which drafting guesses far too well.
            text = self._writer.request_to_go_on()
        else:
            text = prompts[0]
            prompts.rotate(-1)
            self._own_prompts_asked += 1
        most -= int(_NEW_SHARE * most)
        # The text is cut first, since it may be far longer than any context.
        tokens = yield from self._tokeniser.tokenise(_both_ends(text, 4 * _CHARACTERS_PER_TOKEN * most))
        return _both_ends(tokens, most)

    def _filling(self, count: int) -> Job[list[int]]:
        """Return that many tokens of text, which end with a whole passage."""
        tokens: list[int] = []
        while (missing := count - len(tokens)) > 0:
            text = self._writer.passages(min(_CHARACTERS_PER_TOKEN * missing, _MOST_CHARACTERS_AT_ONCE))
            more = yield from self._tokeniser.tokenise(text)
            # A vocabulary that is not made for text may have no tokens for it.
            tokens = (more or self.random_tokens(missing))[-missing:] + tokens
        return tokens

    def _learn_frame(self) -> Job[_Frame]:
        if self._frame is None:
            opening, closing, between = yield from self._frame_texts()
            tokenise = self._tokeniser.tokenise
            self._frame = _Frame(
                opening=(yield from tokenise(opening, is_markup=True, is_start=True)),
                closing=(yield from tokenise(closing, is_markup=True)),
                between=(yield from tokenise(between, is_markup=True)),
            )
        return self._frame

    def _frame_texts(self) -> Job[tuple[str, str, str]]:
        first_turn = [{"role": "user", "content": _QUESTION}]
        two_turns = [*first_turn, {"role": "assistant", "content": _REPLY}, {"role": "user", "content": _FOLLOW_UP}]
        short_chat = yield from self._tokeniser.apply_template(first_turn)
        long_chat = yield from self._tokeniser.apply_template(two_turns)
        opening, question, closing = short_chat.partition(_QUESTION)
        between, follow_up, _ = long_chat.partition(_REPLY)[2].partition(_FOLLOW_UP)
        if not (question and follow_up):
            return _PLAIN_FRAME
        return opening, closing, between


def _both_ends(whole: Cuttable, most: int) -> Cuttable:
    """Cut out the middle if it is too long, because the instruction may stand at either end."""
    if len(whole) <= most:
        return whole
    head = most // 2
    return whole[:head] + whole[head - most :]
