"""The one parser of flags, the table behind it, and the code that asks it for a flag's value."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import setup_for
from tuner import Config, Options, open_model
from tuner.core.knobs import KNOBS
from tuner.engines.remote import addresses_for
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.flag_table import FLAGS, REFUSALS, opposite_of, read_table
from tuner.llamacpp.flags import is_flag, last_values, parse, words_of
from tuner.llamacpp.pasted import read_command
from tuner.llamacpp.translation import with_every_flag
from tuner.predict.memory.host_caches import host_caches
from tuner.predict.memory.predictor import slots_of
from tuner.records.engine_info import Ability, Dialect
from tuner.records.setup import Survey
from tuner.search.preparation import assemble

SPELLINGS = st.sampled_from(sorted(FLAGS))
WORDS = SPELLINGS | st.text("-=_ ab1", max_size=6) | st.builds("{}={}".format, SPELLINGS, SPELLINGS)


@st.composite
def whole_options(draw):
    spelling = draw(SPELLINGS)
    flag = FLAGS[spelling]
    values = st.sampled_from(["on", "-1"]) if flag.value_is_optional else WORDS
    return spelling, *(draw(values) for _ in range(flag.values))


@settings(derandomize=True)
@given(st.lists(whole_options(), max_size=6))
def test_options_come_back_whatever_their_values_look_like(options):
    assert parse(words_of(options)) == options


@settings(derandomize=True)
@given(st.lists(WORDS, max_size=8))
def test_writing_parsed_words_out_again_never_makes_another_flag(words):
    options = parse(words)
    assert parse(words_of(options)) == options


@settings(derandomize=True)
@given(st.lists(WORDS | st.text(max_size=4), max_size=8), st.booleans())
def test_any_words_are_parsed_and_only_flags_get_values(words, forgiving):
    options = parse(words, forgiving=forgiving)
    assert len(words_of(options)) >= len(words)
    assert all(is_flag(option[0]) or len(option) == 1 for option in options)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--top_k=5 -fa -t 2", [("--top-k", "5"), ("-fa",), ("-t", "2")]),
        ("--spec-replace a b c", [("--spec-replace", "a", "b"), ("c",)]),
        ("--jinja=--connect -fa=--connect", [("--jinja=--connect",), ("-fa=--connect",)]),
        ("--new-switch x --new-value -x", [("--new-switch",), ("x",), ("--new-value", "-x")]),
        ("--unheard-of 1 --unheard-of -t", [("--unheard-of", "1"), ("--unheard-of",), ("-t",)]),
    ],
)
def test_a_flag_takes_as_many_words_as_the_table_or_the_build_says(words, options):
    assert parse(words.split(), {"--new-switch": False, "--new-value": True}) == options


def test_the_last_value_or_state_counts():
    words = "-t 1 -kvu --threads 2 -nkvo --no-kv-unified -kvo --no-mmproj-auto --mmproj-auto"
    assert last_values(parse(words.split())) == {
        "--threads": "2",
        "--no-kv-unified": "",
        "--kv-offload": "",
        "--mmproj-auto": "",
    }


@pytest.fixture
def with_flags(sample):
    plain = setup_for(sample, devices=())
    engine = replace(plain.engine, kind="server", dialect=with_every_flag(plain.engine.dialect))

    def set_up(flags):
        options = Options(model=str(sample), ctx=512, users=2, fixed_flags=flags.split())
        return assemble(options, open_model(sample), Survey(plain.machine, engine))

    return set_up


def test_a_value_is_never_taken_for_a_flag(with_flags):
    plain = with_flags("")
    assert with_flags("--reverse-prompt -md --port 1").fixed.companions_mib == 0
    assert slots_of(with_flags("--swa-full")) != slots_of(with_flags("--alias --swa-full")) == slots_of(plain)
    assert host_caches(with_flags("--alias -cram --top-k 5"), Config()) == host_caches(plain, Config())

    named_rpc = with_flags("--alias --rpc --top-k 5")
    assert server_argv(named_rpc, Config())[-4:] == ["--alias", "--rpc", "--top-k", "5"]
    assert addresses_for(named_rpc.options) == []


def test_a_later_switch_undoes_an_earlier_one_in_the_predicted_cache(with_flags):
    slots = slots_of(with_flags("--no-kv-unified -kvu -kvo -nkvo"))
    assert slots.unified and slots.in_ram
    assert slots_of(with_flags("-kvu --no-kv-unified -nkvo -kvo")) == slots_of(with_flags(""))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--reverse-prompt -md --port 1", [("--reverse-prompt", "-md"), ("--port", "1")]),
        ("--alias --swa-full", [("--alias", "--swa-full")]),
        ("--alias -ngl 9", [("--alias",), ("-ngl", "9")]),
        ("-t --swa-full", [("-t",), ("--swa-full",)]),
    ],
)
def test_pasted_text_may_name_a_flag_in_a_value_or_lack_a_value(flags, options):
    assert list(read_command(f"llama-server {flags}").options) == options


def test_the_table_is_consistent():
    for spelling, flag in FLAGS.items():
        assert all(FLAGS[other] is flag for other in flag.spellings), spelling
        assert flag.refusal in ("", *REFUSALS) and flag.knob in ("", *KNOBS)
        assert flag.path in ("", "read in trials", "other") and flag.repeats in ("", "as a list", "one by one")
        if opposite := opposite_of(spelling):
            assert FLAGS[opposite_of(opposite)] is flag


@pytest.mark.parametrize("line", ["", '--depth = { aliases = ["--old-depth"], values = 1 }'])
def test_a_knob_s_flag_needs_no_line_and_may_keep_one(line):
    knob = replace(KNOBS["threads"], flags=("-dp", "--depth"))
    flags, _ = read_table(f"[serves]\n{line}", {"depth": knob})
    flag = flags["-dp"]
    assert (flag.name, flag.values, flag.effect, flag.knob) == ("--depth", 1, "computes", "depth")
    assert flags.get("--old-depth") is (flag if line else None)


def test_abilities_follow_from_the_flags_of_the_build():
    old = Dialect("llama-server", {"--flash-attn": False, "--rpc": True})
    assert [ability for ability in Ability if old.can(ability)] == [Ability.RPC]
    assert all(map(with_every_flag(Dialect("llama-server", {})).can, Ability))
