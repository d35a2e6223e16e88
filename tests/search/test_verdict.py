"""What a result may claim, given its trials."""

from dataclasses import replace

import pytest

from tests.support import setup_for
from tuner import Config, InputError, Options, Trial, open_model
from tuner.commands.argv import server_argv
from tuner.preparation import assemble
from tuner.records import Timing
from tuner.search.knowledge import Knowledge
from tuner.search.verdict import result_for
from tuner.setup import FixedFlags, Survey

DEFAULTS, PICK, OTHER = Config(), Config(ubatch=64, threads=8), Config(ubatch=128, threads=8)


@pytest.fixture
def setup_with(sample):
    return lambda **choices: setup_for(sample, devices=(), ctx=512, prompt_tokens=100, gen_tokens=100, **choices)


def knowing(setup, *runs, earlier=()):
    """Each run is a role, a configuration, its pp and tg, and perhaps an outcome."""
    knowledge = Knowledge(setup, earlier)
    for number, (role, config, pp, tg, *outcome) in enumerate(runs, 1):
        timings = Timing("pp", 100, 0, 100 / pp, number, 0), Timing("tg", 100, 100, 100 / tg, number, 0)
        knowledge.tell(
            Trial(
                number=number, role=role, config=config, effective=knowledge.explicit(config), why="",
                outcome=outcome[0] if outcome else "ok", started=0, ended=1, timings=() if outcome else timings,
                depth=510 if role == "proof" and not outcome else 200, argv=tuple(server_argv(setup, config)),
            )
        )  # fmt: skip
    return knowledge


def rounds(config, pick, defaults):
    return [("confirm", DEFAULTS, *defaults), ("confirm", config, *pick)] * 3


def test_old_runs_of_the_defaults_are_not_paired_with_a_later_pick(setup_with):
    hot, cool = (900, 45), (1000, 50)
    knowledge = knowing(
        setup_with(), ("baseline", DEFAULTS, *hot), ("proof", OTHER, *hot), *rounds(OTHER, hot, hot),
        ("proof", PICK, *cool), *rounds(PICK, cool, cool),
    )  # fmt: skip
    assert result_for(knowledge, PICK, 60, False).gain.ratio == pytest.approx(1, abs=0.01)


def test_a_proof_with_other_pins_does_not_carry_over(setup_with):
    runs = [("baseline", DEFAULTS, 1000, 50), ("proof", DEFAULTS, 1000, 50)]
    pinned = knowing(setup_with(fixed=FixedFlags(Config(cache_type_k="q4_0"))), *runs).trials
    assert not knowing(setup_with(), earlier=[pinned]).is_proved(DEFAULTS)
    assert knowing(setup_with(), earlier=[knowing(setup_with(), *runs).trials]).is_proved(DEFAULTS)


@pytest.mark.parametrize(("outcome", "words"), [("stopped", "not confirmed"), ("crash", "the defaults did not")])
def test_the_defaults_are_said_to_fail_only_if_they_did(setup_with, outcome, words):
    knowledge = knowing(setup_with(), ("search", PICK, 1000, 50), ("baseline", DEFAULTS, 1, 1, outcome))
    assert words in result_for(knowledge, PICK, 60, False).headline


def test_a_slower_command_that_meets_a_floor_says_why(setup_with):
    runs = [("baseline", DEFAULTS, 600, 50), ("proof", PICK, 1500, 40), *rounds(PICK, (1500, 40), (600, 50))]
    result = result_for(knowing(setup_with(goal="tg", min_pp=1300), *runs), PICK, 60, False)
    assert (
        result.headline
        == "This command is 20% slower than the defaults at generating, but they do not keep your limits."
    )


def test_a_failed_proof_of_a_similar_command_is_told(setup_with):
    knowledge = knowing(setup_with(), ("search", PICK, 1000, 50), ("proof", OTHER, 1, 1, "crash"))
    result = result_for(knowledge, PICK, 60, False)
    assert not (result.verified or result.complete)
    assert any("failed its proof" in warning for warning in result.warnings)


def test_ranges_are_cut_to_the_model_and_may_not_contradict_a_pin(sample):
    setup = setup_for(sample)
    options, found = Options(model="", ranges={"ngl": (99, 99), "ncffn": (1, 2)}), Survey(setup.machine, setup.engine)
    assert assemble(options, open_model(sample), found).options.ranges == {"ngl": (9, 9)}
    with pytest.raises(InputError, match="held fixed and has a range"):
        assemble(replace(options, fixed_flags=("-ngl", "3")), open_model(sample), found)
