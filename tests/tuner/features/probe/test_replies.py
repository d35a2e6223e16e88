"""Reading streams, and the arithmetic on them, with times that are given and not measured."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.features.probe.figures import make_level, make_stall
from tuner.features.probe.judgement import judge, stall_findings
from tuner.features.probe.replies import Reply, ReplyReader

CHUNKS = [
    {"choices": [{"delta": {"role": "assistant", "content": None}}]},
    {"choices": [{"delta": {"reasoning_content": "é\u2028"}}]},
    {"choices": [{"delta": {"reasoning": "b", "content": ""}}]},
    {"choices": [{"delta": {"content": "c"}, "finish_reason": "stop"}]},
    {"choices": [], "usage": {"completion_tokens": 5, "prompt_tokens": 9, "prompt_tokens_details": None}},
]
KEYS = ["choices", "delta", "content", "usage", "completion_tokens", "error", "message", "timings", "finish_reason"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


def read(data, size=1 << 20):
    reader = ReplyReader(reply := Reply(0, 8))
    for at in range(0, len(data), size):
        reader.feed(data[at : at + size], 1)
    reader.finish(1)
    return reply


@given(st.integers(1, 90), st.sampled_from(["data: ", "data:", ""]), st.sampled_from(["\n\n", "\r\n\r\n", "\r", "\n"]))
def test_a_stream_reads_the_same_however_it_is_framed_and_split(size, prefix, end):
    lines = [": ping", "data: {broken", *(prefix + json.dumps(chunk, ensure_ascii=False) for chunk in CHUNKS)]
    reply = read(end.join(lines).encode(), size)
    assert (reply.outcome, len(reply.arrivals), reply.tokens, reply.prompt_tokens) == ("ok", 3, 5, 9)


@pytest.mark.slow
@given(st.lists(JSON.map(lambda value: b"data: " + json.dumps(value).encode()) | st.binary(max_size=9), max_size=4))
def test_garbage_never_raises_or_counts_as_a_whole_reply(lines):
    reply = read(b"\n".join(lines))
    assert 0 <= reply.tokens < 10**7 and (reply.outcome != "ok" or b"choices" in b"".join(lines))


def test_reasoning_that_was_not_streamed_does_not_inflate_the_rate():
    usage = {"completion_tokens": 40, "completion_tokens_details": {"reasoning_tokens": 37}}
    assert read(json.dumps({**CHUNKS[3], "usage": usage}, indent=1).encode()).tokens == 3


def streamed(first, last, sent=0.0, tokens=11):
    arrivals = [first + (last - first) * index / (tokens - 1) for index in range(tokens)]
    return Reply(sent, tokens, last, arrivals, finish_reason="length")


def levels(*rounds, alone=((0.1, 1.1),)):
    lone = [[streamed(*span)] for span in alone]
    together = ([[streamed(*span) for span in spans]] for spans in rounds)
    return [make_level(64, each, lone, True) for each in (lone, *together)]


def test_the_figures_of_two_slots():
    level = levels([(0.2, 1.2)] * 2 + [(1.2, 2.2)] * 2)[1]
    assert (level.total_s, level.request_s, level.first_token_s) == pytest.approx((2.2, 1.7, 0.7))
    assert (level.user_tokens_per_s, level.total_tokens_per_s, level.gain) == pytest.approx((10, 20, 2))
    assert (level.at_once, level.slowest_first_token_s, level.failed) == (2, 1.2, 0)


@pytest.mark.parametrize(
    ("rounds", "verdict"),
    [
        ([[(0.1 + 1.1 * turn, 1.1 + 1.1 * turn) for turn in range(4)]], "serial"),
        ([[(0.6 * turn, 0.61 + 0.6 * turn) for turn in range(4)]], "serial"),  # in turn, and faster by chance
        ([[(0.6 + 0.8 * turn, 0.8 + 0.8 * turn) for turn in range(4)]], "serial"),  # likewise, and mostly prompt
        ([[(0.4, 4.3)] * 4], "partly batched"),  # together, for no gain
        ([[(0.2, 1.4)] * 4], "batched"),
        ([[(0.2, 1.8)] * 4, [(0.2, 1.8)] * 4 + [(2, 3.6)] * 4], "batched"),  # four slots, and eight users
        ([[(0.9 + 0.1 * turn, 0.95 + 0.1 * turn) for turn in range(4)]], "batched"),  # hosted: brief streams miss
    ],
)
def test_the_verdict_weighs_overlap_and_throughput(rounds, verdict):
    assert judge(levels(*rounds))[0] == verdict


def test_a_gain_within_the_noise_is_not_claimed():
    verdict, headline, findings = judge(levels([(0.2, 3.0)] * 4, alone=((0.1, 0.7), (0.1, 2.0), (0.1, 2.0))))
    assert verdict == "partly batched" and "no clear gain" in headline and "within the noise" in findings[0].text


def test_a_stall_is_the_longest_gap_while_the_long_prompt_is_read():
    listener = Reply(0, 7, 9, [1, 1.1, 1.2, 3.2, 3.3, 3.4, 9])
    stall = make_stall(900, [listener, streamed(3.25, 3.3, sent=1.25)], [streamed(2, 3), streamed(1.9, 2)], 0.1)
    assert (stall.pause_s, stall.usual_gap_s, stall.wait_s, stall.queued) == pytest.approx((2, 0.1, 2, False))
    assert "for up to 2.00 s" in next(stall_findings(stall)).text
