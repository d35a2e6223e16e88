"""The one reader of server-sent events, and the one source of prompts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.engines import event_stream
from tuner.engines.event_stream import EventStream, StreamEvent
from tuner.engines.prompts import LONG_SAMPLE_WORDS, SHORT_SAMPLE_WORDS, PromptSource

TEXT = '{"content": "a\u2028b\u2029\x85\x0c: c"}'.encode()


@given(st.integers(1, 60), st.sampled_from([b"\n", b"\n\n", b"\r\n", b"\r\n\r\n", b"\r"]))
def test_events_are_the_same_however_the_lines_end_and_the_pieces_are_cut(size, end):
    lines = [b"\xef\xbb\xbfdata: " + TEXT, b": ping", b"event: x", b"data:1", TEXT, b"error: no", b"data: [DONE]"]
    body, stream, events = end.join(lines), EventStream(), []
    for start in range(0, len(body), size):
        events += stream.feed(body[start : start + size])
    data = [StreamEvent("data", payload) for payload in (TEXT, b"1", TEXT)]
    assert events == [*data, StreamEvent("error", b"no")]
    assert stream.finish() == [StreamEvent("done")]


def test_a_line_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(event_stream, "_LONGEST_LINE_BYTES", 100)
    stream = EventStream()
    assert len(stream.feed(b"data: 1\n" * 100 + b"x" * 100)) == 100
    with pytest.raises(ValueError, match="without end"):
        stream.feed(b"x")


def test_a_seed_repeats_its_prompts_and_no_seed_does_not():
    tokens = PromptSource(1).tokens(800, 500)
    assert tokens == PromptSource(1).tokens(800, 500) != PromptSource(2).tokens(800, 500)
    assert len(tokens) == 500 and 100 <= min(tokens) < max(tokens) < 600
    assert PromptSource().text_of_words(20) != PromptSource().text_of_words(20)


def test_text_has_the_length_asked_for_once_the_servers_counts_are_known():
    def counted(text):
        return 30 + 3 * len(text.split())

    prompts = PromptSource(0)
    prompts.calibrate(*(counted(prompts.text_of_words(words)) for words in (SHORT_SAMPLE_WORDS, LONG_SAMPLE_WORDS)))
    prompts.calibrate(7, 7)  # a server that makes its counts up
    assert counted(prompts.text_of_tokens(1000)) == pytest.approx(1000, abs=2)
