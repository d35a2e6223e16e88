"""The text that trials read, and what is made of replies that loop or end early."""

import contextlib
import json
from collections import Counter
from dataclasses import replace

import httpx
import pytest

from tuner import Config, Options
from tuner.core.generators import finish
from tuner.engines.answers import CHECK_TOKENS
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.loops import loop_start
from tuner.engines.protocol import EngineFailure
from tuner.engines.server import ServerEngine
from tuner.engines.turns import Turns
from tuner.engines.writing import Writer
from tuner.search.preparation import prepare

KINDS = ["prose", "code", "edit", "document"]
CONFIG = Config(threads=1, batch_threads=1)


@pytest.mark.parametrize("kind", KINDS)
def test_long_text_does_not_repeat_itself(kind):
    writer = Writer(kind, "0")
    words = writer.passages(200_000).split()
    stretches = Counter(zip(*(words[start:] for start in range(20)), strict=False))
    assert len(stretches) > 0.995 * stretches.total()
    tasks = [writer.task() for _ in range(200)]
    assert len(set(tasks)) == 200
    assert "$" not in "".join(words + tasks)


def test_the_code_is_python():
    for file in Writer("code", "0").passages(20_000).split("```python\n")[1:]:
        compile(file.partition("```")[0], "passage", "exec")


class Letters:
    """A vocabulary with a token for each character."""

    def __init__(self, template):
        self._template = template

    def apply_template(self, messages):
        yield None
        return self._template(messages)

    def tokenise(self, text, is_markup=False, is_start=False):
        yield None
        return list(map(ord, "^" * is_start + text))


def tagged(messages):
    return "".join(f"<{message['role']}>{message['content']}</>" for message in messages) + "<assistant>"


@pytest.fixture
def setup(sample):
    return prepare(Options(model=str(sample), ctx=2048, engine="embedded"))


def text_of(job):
    return "".join(map(chr, finish(job)))


@pytest.mark.slow
def test_turns_are_in_the_template_exact_and_new(setup):
    turns = Turns(setup, Letters(tagged))
    first, second = text_of(turns.exactly(900, True)), text_of(turns.exactly(300, False))
    assert first.startswith("^<user>") and second.startswith("</><user>")
    assert all(turn.endswith(".</><assistant>") and "Enough of my notes" in turn for turn in (first, second))
    assert [len(finish(turns.exactly(count, count % 2))) for count in range(200)] == list(range(200))
    assert text_of(Turns(setup, Letters(tagged)).exactly(900, True)) == first
    assert text_of(Turns(setup, Letters(tagged), sitting=1).exactly(900, True)) != first
    assert text_of(Turns(setup, Letters(lambda _: "")).exactly(900, True)).endswith("\n\nAssistant:")

    old = replace(setup, workload=replace(setup.workload, text="random"))
    assert len(finish(Turns(old, tokeniser=None).exactly(50, True))) == 50


@pytest.mark.slow
def test_both_engines_read_the_same_tokens(setup, real_server):
    on_server = prepare(replace(setup.options, engine="server", server=str(real_server)))
    prompts = []
    for engine in (EmbeddedEngine(setup), ServerEngine(on_server)):
        with contextlib.closing(engine):
            finish(engine.load(CONFIG))
            prompts.append([finish(engine._turns.exactly(600, is_first)) for is_first in (True, False)])
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize(
    ("tokens", "start"),
    [
        (list(range(300)), None),
        ([*range(50), *[7] * 20], None),
        ([*range(50), *[7] * 40], 51),
        ([*range(50), *list(range(100, 112)) * 4], 62),
        ([*range(80), *range(80)], None),  # printing a file again is no loop
        (list(range(80)) * 3, 80),
    ],
)
def test_loops_are_told_from_repeated_lines(tokens, start):
    assert loop_start(tokens) == start


def stream_of(tokens, ends):
    """A reply in which a new token takes 10 ms, and one that has come before takes 1 ms, as if it were drafted."""
    lines, elapsed = [], 0
    for count, token in enumerate(tokens, start=1):
        elapsed += 1 if token in tokens[: count - 1] else 10
        timings = {"prompt_n": 1, "prompt_ms": 1, "predicted_n": count, "predicted_ms": elapsed}
        lines.append({"tokens": [token], "timings": timings})
    lines.append({"stop": True, "stop_type": "eos" if ends else "limit", "timings": timings})
    return httpx.Response(200, content="".join(f"data: {json.dumps(line)}\n\n" for line in lines))


@pytest.fixture
def generate_with(sample, real_server, monkeypatch):
    """Time 100 tokens from a model that gives these replies, and then a sound one."""

    def generate(*replies, flags=()):
        send, bodies, replies = httpx.HTTPTransport.handle_request, [], list(replies)

        def handle(transport, request):
            if request.url.path != "/completion":
                return send(transport, request)
            bodies.append(json.loads(request.content))
            most = bodies[-1]["n_predict"]
            reply = replies.pop(0) if replies else list(range(500, 900))
            return stream_of(reply[:most], ends=len(reply) < most)

        setup = prepare(Options(model=str(sample), ctx=2048, server=str(real_server), fixed_flags=flags))
        with contextlib.closing(ServerEngine(setup)) as engine:
            finish(engine.load(CONFIG))
            finish(engine.read(100))
            monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
            return finish(engine.generate(100, 60)), bodies

    return generate


def test_a_reply_that_ends_early_is_followed_by_another_question(generate_with):
    timing, bodies = generate_with([2], list(range(300, 321)))
    assert (timing.tokens, timing.seconds) == (100, pytest.approx(1.0))
    assert [body["ignore_eos"] for body in bodies] == [False, False, True]
    assert len(bodies[1]["prompt"]) > len(bodies[0]["prompt"]) + 50


def test_a_loop_is_not_timed(generate_with):
    timing, _ = generate_with([*range(300, 320), *[400, 401, 402] * 50])
    assert (timing.tokens, timing.seconds) == (100, pytest.approx(1.0))


def test_replies_that_only_loop_fail_a_command_that_drafts(generate_with):
    with pytest.raises(EngineFailure) as failure:
        generate_with(*[[400] * 200] * 3, flags=["--spec-type", "ngram-mod"])
    assert failure.value.outcome == "looped"


def test_a_model_that_always_loops_can_be_timed_without_drafting(generate_with):
    timing, bodies = generate_with(*[[400] * 200] * 3)
    assert timing.tokens > 100 and len(bodies) == 3


@pytest.mark.slow
def test_own_prompts_are_asked_in_turn_and_once_in_a_conversation(setup, tmp_path):
    file = tmp_path / "prompts.jsonl"
    file.write_text('{"prompt": "Why is the sea salty?"}\n' + json.dumps({"prompt": "Sum up: " + "x" * 9000 + " End."}))
    turns = Turns(replace(setup, options=replace(setup.options, text_file=str(file))), Letters(tagged))
    short, long, third, again = (text_of(turns.exactly(500, is_first)) for is_first in (True, False, False, True))
    assert [len(turn) for turn in (short, long, third, again)] == [500] * 4
    assert short.endswith("Why is the sea salty?</><assistant>")
    assert "Sum up: xxx" in long and long.endswith("xxx End.</><assistant>")
    assert "salty" not in third and "Sum up" not in third
    assert "salty" in again and again != short


@pytest.mark.parametrize("users", [1, 2])
def test_both_engines_expect_the_same_tokens(sample, real_server, users):
    found = []
    for kind, engine_class in (("server", ServerEngine), ("embedded", EmbeddedEngine)):
        setup = prepare(Options(model=str(sample), ctx=512, users=users, engine=kind, server=str(real_server)))
        with contextlib.closing(engine_class(setup)) as engine:
            finish(engine.load(CONFIG))
            found.append(finish(engine.answers()))
            assert engine.depth == 0
            finish(engine.read(100))
            depth = engine.depth
            assert finish(engine.answers()).depth == depth
            assert engine.depth - depth in (CHECK_TOKENS - 1, CHECK_TOKENS)
            assert finish(engine.generate(4, 1)).tokens == 4
    on_server, embedded = ([dict(position) for position in answers.likely] for answers in found)
    for theirs, ours in zip(on_server, embedded, strict=True):
        assert len(theirs.keys() & ours.keys()) >= 8
