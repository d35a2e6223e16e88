"""Reading the user's own prompts, and keeping them out of everything that is saved."""

import contextlib
import json
import logging
import random

import pytest

import tuner
from tuner import Config, InputError, Options, Store
from tuner.core.generators import finish
from tuner.engines.own_prompts import read_prompts
from tuner.engines.protocol import EngineFailure
from tuner.engines.server import ServerEngine
from tuner.search.preparation import prepare

SECRET = "Zanzibar merger"
CHAT = {"model": "any", "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße?"}]}
PARTS = {"messages": [{"content": [{"type": "text", "text": "Look."}, {"type": "image_url"}]}, {"content": None}]}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        file = tmp_path / "prompts"
        file.write_bytes(text.encode(encoding))
        return read_prompts(str(file))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"{json.dumps(CHAT, ensure_ascii=False)}\r\n\r\n{json.dumps(PARTS)}\r\n",
        json.dumps([CHAT, PARTS, CHAT], indent=2),
        f"\n{json.dumps({'custom_id': '1', 'body': CHAT})},\n{json.dumps({'prompt': 'Look.'})}",
    ],
)
def test_requests_are_read_as_people_save_them(read, text, encoding):
    assert read(text, encoding) == ["Be brief.\n\nGrüße?", "Look."]


@pytest.mark.parametrize("text", ["A report.\n\nWhat does it say?", "[INST] Hello", "{name} is a placeholder"])
def test_plain_text_is_one_prompt(read, text):
    assert read(text + "\n") == [text]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "is empty"),
        (f'{{"prompt": "Hi"}}\n{{"prompt": "{SECRET}', "line 2 is not a chat request"),
        (f'{{"prompt": "Hi"}}\n\n{{"messages": "{SECRET}"}}', "line 3 is not a chat request"),
        (f'{{"prompt": "Hi"}}\n{{"question": "{SECRET}"}}', "Request 2 in"),
    ],
)
def test_a_bad_file_is_refused_without_a_quote(read, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(text)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(("text", "cause"), [('```jsonl\n{"prompt": "Hi"}\n```', "line 1 is"), ("[]", "no request")])
def test_a_json_file_is_never_taken_for_one_prompt(tmp_path, text, cause):
    file = tmp_path / "prompts.jsonl"
    file.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_prompts(str(file))


def test_a_damaged_file_gives_prompts_or_a_refusal(read):
    generator = random.Random(1)
    whole = f"{json.dumps(CHAT)}\n{json.dumps(PARTS)}"
    refused = 0
    for _ in range(100):
        at = generator.randrange(len(whole))
        damaged = whole[:at] + generator.choice(['"', "[", "}", "\\ud83d", "\u2028", "null", ""]) + whole[at + 1 :]
        try:
            assert all(prompt.encode() for prompt in read(damaged))
        except InputError:
            refused += 1
    assert 0 < refused < 100


@pytest.fixture
def private_file(tmp_path):
    file = tmp_path / "mine.txt"
    file.write_text(f"Write a memo on the {SECRET}.")
    return file


def test_a_missing_file_is_refused_before_a_session_begins(sample, tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        list(tuner.tune(Options(model=str(sample), text_file=str(tmp_path / "gone.txt"))))
    assert not Store().entries()


def test_a_server_that_quotes_the_prompt_leaks_nothing(sample, real_server, private_file, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    setup = prepare(Options(model=str(sample), ctx=512, server=str(real_server), text_file=str(private_file)))
    with contextlib.closing(ServerEngine(setup)) as engine:
        finish(engine.load(Config(threads=1, batch_threads=1)))
        finish(engine.read(100))
        engine.child._add_line(f"E srv  send_error: error: cannot handle {SECRET}")
        monkeypatch.setattr("tuner.engines.completion.Completion.run", lambda self: setattr(self, "error", SECRET))
        with pytest.raises(EngineFailure) as failure:
            finish(engine.generate(10, 5))
    assert SECRET not in failure.value.detail + caplog.text


@pytest.mark.slow
def test_a_session_holds_the_path_alone_and_an_imported_one_reads_no_file(sample, private_file, tmp_path, monkeypatch):
    monkeypatch.chdir(private_file.parent)
    request = {"ctx": 512, "prompt_tokens": 100, "gen_tokens": 10}
    list(tuner.tune(Options(model=str(sample), engine="embedded", budget=15, text_file=private_file.name, **request)))
    (entry,) = Store().entries()
    session = Store().load(entry.id)
    assert session.setup.options.text_file == str(private_file)
    assert {trial.log for trial in session.trials if trial.timings} == {
        "The log is not kept, as it may quote your prompts."
    }
    shared = tmp_path / "shared.gguf-session"
    tuner.export_session(entry.id, shared)
    assert SECRET.encode() not in shared.read_bytes()
    imported = tuner.import_session(shared)
    # Resuming would run nothing if the tuning had finished in time. These two always run the model.
    with pytest.raises(InputError, match="prompts that are not in its file"):
        list(tuner.retune(imported, accept=True))
    with pytest.raises(InputError, match="prompts that are not in its file"):
        list(tuner.prove(imported, session.config, accept=True))
