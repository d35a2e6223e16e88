"""The requests in llama.cpp's log, with their tokens and times."""

import re
from dataclasses import dataclass

from tuner.core.log_text import LogText, parse_decimal

_NEW_PROMPT = r"new prompt, [^\n]{0,80}?(?:n_prompt_tokens|n_tokens) = (?P<prompt_tokens><int>)"
_STOP = r"stop processing: n_\w{4,6} = (?P<final_tokens><int>)"
_TASK = rf"\| task (?P<task><int>) \| (?:{_NEW_PROMPT}|{_STOP})?"
_TIMING = r"(?P<timing>prompt eval|eval|total) time = (?P<ms><number>) ms(?: / (?P<tokens><int>) (?:tokens|runs))?"
_PREFIX_MATCH = r": (?P<prefix_tokens><int>) prefix-match hit"  # llama-cpp-python logs this
_BATCH_START = r'p0"?[=:](?P<batch_start><int>)'  # servers from 2024 log this for each batch of a prompt
_EVENT = "|".join([_TASK, _TIMING, _PREFIX_MATCH, _BATCH_START])


@dataclass
class LoggedRequest:
    read_tokens: int  # the part of the prompt that was not cached
    prompt_seconds: float
    generated_tokens: int = 0
    generation_seconds: float = 0.0
    total_seconds: float = 0.0
    prompt_tokens: int | None = None  # the whole prompt, where the log shows it

    @property
    def seconds(self) -> float:
        return max(self.total_seconds, self.prompt_seconds + self.generation_seconds)

    @property
    def prompt_length(self) -> int:
        """The tokens of the whole prompt, or at least those that were read."""
        return max(self.prompt_tokens or 0, self.read_tokens)


def read_requests(log: LogText) -> list[LoggedRequest]:
    """Returns the requests that have timings, in the order in which they ended."""
    collector = _RequestCollector()
    for event in log.find_all(_EVENT):
        collector.add(event)
    return collector.finish()


class _RequestCollector:
    """Joins the lines of each request. Its timings follow one another, and other lines name its task."""

    def __init__(self) -> None:
        self._requests: list[tuple[str, LoggedRequest]] = []  # each with its task
        self._task = ""
        self._cached_tokens: int | None = None  # of the prompt that is being read
        self._prompt_tokens: dict[str, int] = {}  # by task
        self._final_tokens: dict[str, int] = {}  # in the slot when each task stopped

    def add(self, event: re.Match[str]) -> None:
        if event["task"]:
            self._task = event["task"]
            if event["prompt_tokens"]:
                self._prompt_tokens[self._task] = int(event["prompt_tokens"])
            if event["final_tokens"]:
                self._final_tokens[self._task] = int(event["final_tokens"])
        elif event["prefix_tokens"]:
            self._cached_tokens = int(event["prefix_tokens"])
        elif event["batch_start"]:
            if self._cached_tokens is None:  # only the first batch starts where the cache ends
                self._cached_tokens = int(event["batch_start"])
        else:
            self._add_timing(event["timing"], int(event["tokens"] or 0), parse_decimal(event["ms"]) / 1000)

    def _add_timing(self, timing: str, tokens: int, seconds: float) -> None:
        latest = self._requests[-1][1] if self._requests else None
        if timing == "prompt eval":
            request = self._begin(tokens, seconds)
            if self._cached_tokens:
                request.prompt_tokens = self._cached_tokens + tokens
            self._cached_tokens = None
        elif timing == "eval":
            if not latest or latest.generation_seconds:  # the line was pasted without its prompt's line
                latest = self._begin(0, 0)
            latest.generated_tokens = tokens
            latest.generation_seconds = seconds
        elif latest and not latest.total_seconds:
            latest.total_seconds = seconds

    def _begin(self, read_tokens: int, prompt_seconds: float) -> LoggedRequest:
        request = LoggedRequest(read_tokens, prompt_seconds)
        self._requests.append((self._task, request))
        return request

    def finish(self) -> list[LoggedRequest]:
        for task, request in self._requests:
            if task in self._final_tokens:  # the last token is generated but not stored
                request.prompt_tokens = self._final_tokens[task] - request.generated_tokens + 1
            elif task in self._prompt_tokens:
                request.prompt_tokens = self._prompt_tokens[task]
        return [request for _, request in self._requests if request.prompt_seconds + request.generation_seconds > 0]
