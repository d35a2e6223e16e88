from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import setup_for
from tuner import Config, InputError
from tuner.engines.binary import inspect_server
from tuner.llamacpp.argv import server_argv, trial_argv
from tuner.llamacpp.fixed_flags import sort_flags
from tuner.records.engine_info import Dialect


@pytest.fixture(scope="module")
def server(real_server):
    return inspect_server(str(real_server))


def test_fixed_flags_are_sorted_by_what_they_do(server):
    words = "-ub 256 --n_gpu_layers=999 --top-k 20 --jinja --host 0.0.0.0 --log-file x.log --tools all -ctk q8_0"
    fixed = sort_flags(words.split(), server, layers=8)
    assert fixed.pinned == Config(ngl=9, ubatch=256, cache_type_k="q8_0")
    assert fixed.kept == ("--top-k", "20", "--jinja")
    assert fixed.export_only == ("--host", "0.0.0.0", "--log-file", "x.log", "--tools", "all")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--api-key hunter2", "LLAMA_API_KEY"),
        ("--api-key=hunter2", "LLAMA_API_KEY"),
        ('--ui-config {"apiKey":"hunter2"}', "seems to hold a secret"),
        ("--mmproj-url https://me:hunter2@example.com/p.gguf", "seems to hold a secret"),
        ("--jinja hunter2", "word too many"),
        ("-c 4096", "Use --ctx"),
        ("--no-such-flag", "does not accept --no-such-flag"),
        ("--top-k", "needs a value"),
        ("-t 0", "at least 1"),
        ("-fa maybe", "auto, on, off"),
    ],
)
def test_unusable_flags_are_refused_without_repeating_values(server, words, cause):
    with pytest.raises(InputError, match=cause) as raised:
        sort_flags(words.split(), server, layers=8)
    assert "hunter2" not in str(raised.value)


def test_the_embedded_engine_refuses_what_it_would_ignore(server):
    with pytest.raises(InputError, match="cannot apply --top-k"):
        sort_flags(["--top-k", "20"], replace(server, kind="embedded"), layers=8)


@given(
    st.lists(
        st.sampled_from(["-t", "-ngl", "--host", "--top-k", "--jinja", "-fa", "on", "8", "-1"]) | st.text(max_size=6)
    )
)
def test_no_words_make_a_trial_listen_elsewhere(server, words):
    try:
        kept = sort_flags(words, server, layers=8).kept
    except InputError:
        return
    assert all(kept[index - 1 : index] == ("--top-k",) for index, word in enumerate(kept) if word == "--host")


def test_commands_use_only_the_spellings_that_the_binary_has(sample):
    setup = setup_for(sample, ctx=1024, users=2)
    old = Dialect("old-server", dict.fromkeys(["-m", "-c", "-np", "--gpu-layers", "-ub"], True))
    setup = replace(setup, engine=replace(setup.engine, dialect=old))
    expected = ["old-server", "-m", str(sample), "-c", "2048", "-np", "2", "--gpu-layers", "9", "-ub", "256"]
    assert server_argv(setup, Config(ngl=9, ubatch=256)) == trial_argv(setup, Config(ngl=9, ubatch=256)) == expected


def test_the_defaults_are_left_to_llama_server(sample):
    assert server_argv(setup_for(sample, ctx=1024), Config())[1:] == ["-m", str(sample), "-c", "1024"]
