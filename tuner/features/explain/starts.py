"""One start of a server as its log tells it, and the evidence that a check finds there."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tuner.core.log_text import LogText, contains_any
from tuner.features.explain import ollama_log
from tuner.features.explain.findings import Chart, Figures, Settings
from tuner.features.explain.pasted_log import line_around, quote_of
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.log import LlamaLog, parse
from tuner.llamacpp.log.loading import is_running, split_starts
from tuner.llamacpp.pasted import PastedCommand
from tuner.records.trials import HOST, Buffers

Fact = float | str | bool | None

_LLAMA_LOAD_BEGINS = (
    r"ggml_cuda_init|load_backend:|build(?:_info)?: |verbosity =|loading model '|llama_model_loader: loaded meta"
    r"|ggml_vulkan: Found|\[LM Studio\] GPU Configuration"
)
# A verbose log repeats prompts, which may speak of anything. Failing to pin memory is only a warning, and a
# traceback shows a message's template before the message.
_HARMLESS_WORDS = ('"content"', '"prompt"', "<|", "pinned", "raise ValueError(f")
_MOST_MATCHES = 10_000
_LOADED_WORDS = ("runner started in", "llama-server started in", "GgmlThreadpools:", "Model metadata: {")
_SHRUNKEN_BATCH = re.compile(
    r"n_batch = \d{1,9}, ret = "
)  # a server whose cache is full logs the batches that it tries


@dataclass(frozen=True)
class Program:
    """A program whose log can be pasted, as the table of known failures describes it."""

    name: str
    signs: Sequence[str]
    words: Mapping[str, str]  # what it calls each setting
    more_to_paste: str  # how to get a log that says more
    unless: Sequence[str] = ()  # the signs of another program, which outrank these
    boot: str = ""  # a pattern for the first line of a server that loads one model after another
    load_begins: str = _LLAMA_LOAD_BEGINS
    load_ends: str = ""


@dataclass(frozen=True)
class Evidence:
    """What shows a failure. Its figures and `words` are the facts that the table's sentences can name."""

    quote: str
    measured: Figures = field(default_factory=dict)
    calculated: Figures = field(default_factory=dict)
    predicted: Figures = field(default_factory=dict)
    words: Mapping[str, Fact] = field(default_factory=dict)
    chart: Chart | None = None
    title: str = ""  # in place of the row's
    is_over: bool = False  # the program got over it


@dataclass(frozen=True)
class Start:
    program: Program
    log: LogText
    command: PastedCommand | None = None  # one that was pasted with the log

    @cached_property
    def llama(self) -> LlamaLog:
        return parse(_SHRUNKEN_BATCH.sub("ret = ", self.log.text))

    @cached_property
    def logged_settings(self) -> Settings:
        own = ollama_log.read_settings(self.log) if self.program.name == "ollama" else {}
        return own | self.llama.settings

    def setting(self, name: str) -> int | None:
        """Returns a number such as "ctx" from the log, or else from the command."""
        asked = self.command.settings if self.command else {}
        value = self.logged_settings.get(name, asked.get(name))
        return value if isinstance(value, int) else None

    @cached_property
    def flags(self) -> dict[str, str]:
        return last_values(self.command.options) if self.command else {}

    @cached_property
    def buffers(self) -> dict[str, Buffers]:
        return self.llama.buffers or ollama_log.read_buffers(self.log)

    @cached_property
    def gpu_buffers(self) -> dict[str, Buffers]:
        return {device: sizes for device, sizes in self.buffers.items() if device != HOST}

    def matches(self, pattern: str) -> list[re.Match[str]]:
        """Returns the matches in the program's own messages."""
        matches = itertools.islice(self.log.find_all(pattern), _MOST_MATCHES)
        return [match for match in matches if not contains_any(line_around(match), _HARMLESS_WORDS)]

    def line_with_text(self, text: str) -> str:
        """Like `line_with`, for plain text."""
        match = re.search(re.escape(text), self.log.text)
        return quote_of(match) if match else ""

    def line_with(self, *patterns: str) -> str:
        """Returns the line to quote for the first of the patterns that is found, or an empty text."""
        for pattern in patterns:
            if matches := self.matches(pattern):
                return quote_of(matches[0])
        return ""


Check = Callable[[Start], Evidence | None]


def has_loaded(text: str) -> bool:
    """Returns whether a model has loaded by the end of this text, in the words of any program."""
    return is_running(text) or contains_any(text, _LOADED_WORDS)


def texts_of_starts(text: str, program: Program) -> list[str]:
    """Cuts a log into one text for each load of a model, oldest first."""
    if not program.load_ends:
        return [text]
    if not program.boot:
        return [start for part in _cut(text, program.load_ends, program.load_begins) for start in split_starts(part)]
    starts = []
    for run in _cut(text, program.boot, program.boot):
        first, *later = _cut(run, program.load_ends, program.load_begins)
        devices = ollama_log.device_lines(first)  # they are listed only once, and hold for every load
        starts += [first, *(f"{devices}\n{load}" for load in later)]
    return starts


def _cut(text: str, ends: str, begins: str) -> list[str]:
    """Cuts the text before each line that matches `begins`, if a line since the last cut has matched `ends`."""
    ending, beginning = re.compile(f"(?:{ends}).*"), re.compile(begins)
    cuts = [0]
    while (end := ending.search(text, cuts[-1])) and (begin := beginning.search(text, end.end())):
        cuts.append(text.rfind("\n", 0, begin.start()) + 1)
    return [text[first:last] for first, last in itertools.pairwise([*cuts, len(text)])]
