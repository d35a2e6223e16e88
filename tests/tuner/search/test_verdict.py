"""What a result may claim, given its trials."""

from dataclasses import replace

import pytest

from tests.support import setup_for
from tuner import Config, InputError, Options, Trial, open_model
from tuner.llamacpp.argv import server_argv
from tuner.measure.rounds import group_into_rounds
from tuner.records.setup import FixedFlags, Survey
from tuner.records.trials import Drafting, Timing
from tuner.search.preparation import assemble
from tuner.search.state import SearchState
from tuner.search.verdict import result_for

DEFAULTS, PICK, OTHER = Config(), Config(ubatch=64, threads=8), Config(ubatch=128, threads=8)


@pytest.fixture
def setup_with(sample):
    return lambda **choices: setup_for(sample, devices=(), ctx=512, prompt_tokens=100, gen_tokens=100, **choices)


def knowing(setup, *runs, earlier=()):
    """Each run is a role, a configuration, its pp and tg, and perhaps an outcome."""
    state = SearchState(setup, earlier)
    for number, (role, config, pp, tg, *outcome) in enumerate(runs, 1):
        timings = Timing("pp", 100, 0, 100 / pp, number, 0), Timing("tg", 100, 100, 100 / tg, number, 0)
        state.tell(
            Trial(
                number=number, role=role, config=config, effective=state.explicit(config), why="",
                outcome=outcome[0] if outcome else "ok", started=0, ended=1, timings=() if outcome else timings,
                depth=510 if role == "proof" and not outcome else 200, argv=tuple(server_argv(setup, config)),
            )
        )  # fmt: skip
    return state


def rounds(config, pick, defaults):
    return [("confirm", DEFAULTS, *defaults), ("confirm", config, *pick)] * 3


def test_old_runs_of_the_defaults_are_not_paired_with_a_later_pick(setup_with):
    hot, cool = (900, 45), (1000, 50)
    state = knowing(
        setup_with(), ("baseline", DEFAULTS, *hot), ("proof", OTHER, *hot), *rounds(OTHER, hot, hot),
        ("proof", PICK, *cool), *rounds(PICK, cool, cool),
    )  # fmt: skip
    assert result_for(state, PICK, 60, False).gain.ratio == pytest.approx(1, abs=0.01)


def test_one_round_gives_no_interval(setup_with):
    runs = [("baseline", DEFAULTS, 1000, 50), ("proof", PICK, 1160, 58), *rounds(PICK, (1160, 58), (1000, 50))[:2]]
    result = result_for(knowing(setup_with(), *runs), PICK, 60, False)
    assert (result.gain, result.verdict, result.config) == (None, "inconclusive", PICK)
    assert "not confirmed against the defaults: it seemed 1.16 times as fast" in result.headline


def test_a_round_does_not_span_a_pause_or_a_resumption(setup_with):
    trials = knowing(setup_with(), *rounds(PICK, (1000, 50), (1000, 50))).trials
    trials = [replace(trial, sitting=int(trial.number > 1)) for trial in trials]
    whole = group_into_rounds(trials, [PICK, DEFAULTS], ()).whole
    assert [sorted(trial.number for trial in each.values()) for each in whole] == [[2, 3], [4, 5]]


def test_a_disturbed_run_is_left_out_and_its_repetition_counts(setup_with):
    usual, slowed = (1000, 50), (450, 22)
    turns = [("confirm", DEFAULTS, *slowed), *rounds(PICK, usual, usual), *rounds(PICK, usual, usual)]
    state = knowing(setup_with(), ("baseline", DEFAULTS, *slowed), ("proof", PICK, *usual), *turns)
    result = result_for(state, PICK, 60, False)
    assert state.disturbed == {1, 3}
    assert result.gain.ratio == pytest.approx(1, abs=0.005) and result.config == DEFAULTS


def test_other_programs_are_blamed_only_for_runs_in_which_they_were_seen(setup_with):
    usual, slowed = (1000, 50), (450, 22)
    turns = [*[("confirm", DEFAULTS, *slowed)] * 2, *rounds(PICK, usual, usual), *rounds(PICK, usual, usual)]
    trials = knowing(setup_with(), ("proof", PICK, *usual), *turns).trials

    def note_if_crowded(*numbers):
        state = SearchState(setup_with())
        state.tell(*(replace(trial, crowded=trial.number in numbers) for trial in trials))
        return next(note for note in result_for(state, PICK, 60, False).notes if "leave out 2 runs" in note)

    assert "programs" not in note_if_crowded()
    assert "competed for the cores in 1 of them" in note_if_crowded(2)
    assert "that other programs slowed" in note_if_crowded(2, 3)


def test_a_confirmed_gain_is_not_given_up_for_a_later_guess(setup_with):
    runs = [("baseline", DEFAULTS, 1000, 50), ("proof", PICK, 1500, 75), *rounds(PICK, (1500, 75), (1000, 50))]
    result = result_for(knowing(setup_with(), *runs, ("search", OTHER, 1600, 80)), OTHER, 60, True)
    assert (result.config, result.verdict, result.verified, result.complete) == (PICK, "gain", True, False)


def test_the_warnings_of_the_set_up_stay_with_the_result(setup_with):
    setup = replace(setup_with(), warnings=("It listens to the network with no key.",))
    assert setup.warnings[0] in result_for(knowing(setup, ("search", PICK, 1000, 50)), PICK, 60, False).warnings


@pytest.mark.parametrize("earlier", [(), ("The exported command is not checked on a llama-server.",)])
def test_the_embedded_engine_is_warned_of_once(setup_with, earlier):
    setup = setup_with()
    setup = replace(setup, engine=replace(setup.engine, kind="embedded"), warnings=earlier)
    warnings = result_for(knowing(setup, ("search", PICK, 1000, 50)), PICK, 60, False).warnings
    assert sum("not checked on a llama-server" in warning for warning in warnings) == 1


def test_a_command_with_a_flag_that_no_trial_had_is_not_verified(setup_with):
    runs = [("baseline", DEFAULTS, 1000, 50), ("proof", DEFAULTS, 1000, 50)]
    untested = FixedFlags(export_only=("--pooling", "mean"), untested=("--pooling",))
    assert result_for(knowing(setup_with(), *runs), DEFAULTS, 60, False).verified
    assert not result_for(knowing(setup_with(fixed=untested), *runs), DEFAULTS, 60, False).verified


def test_a_proof_with_other_pins_does_not_carry_over(setup_with):
    runs = [("baseline", DEFAULTS, 1000, 50), ("proof", DEFAULTS, 1000, 50)]
    pinned = knowing(setup_with(fixed=FixedFlags(Config(cache_type_k="q4_0"))), *runs).trials
    assert not knowing(setup_with(), earlier=[pinned]).is_proved(DEFAULTS)
    assert knowing(setup_with(), earlier=[knowing(setup_with(), *runs).trials]).is_proved(DEFAULTS)


@pytest.mark.parametrize(("outcome", "words"), [("stopped", "not confirmed"), ("crash", "the defaults did not")])
def test_the_defaults_are_said_to_fail_only_if_they_did(setup_with, outcome, words):
    state = knowing(setup_with(), ("search", PICK, 1000, 50), ("baseline", DEFAULTS, 1, 1, outcome))
    assert words in result_for(state, PICK, 60, False).headline


def test_a_slower_command_that_meets_a_floor_says_why(setup_with):
    runs = [("baseline", DEFAULTS, 600, 50), ("proof", PICK, 1500, 40), *rounds(PICK, (1500, 40), (600, 50))]
    result = result_for(knowing(setup_with(goal="tg", min_pp=1300), *runs), PICK, 60, False)
    assert (
        result.headline
        == "This command is slower: 0.80 times as fast as the defaults at generating, but they do not keep your limits."
    )


def test_a_failed_proof_of_a_similar_command_is_told(setup_with):
    state = knowing(setup_with(), ("search", PICK, 1000, 50), ("proof", OTHER, 1, 1, "crash"))
    result = result_for(state, PICK, 60, False)
    assert not (result.verified or result.complete)
    assert any("failed its proof" in warning for warning in result.warnings)


def test_ranges_are_cut_to_the_model_and_may_not_contradict_a_pin(sample):
    setup = setup_for(sample)
    options, found = Options(model="", ranges={"ngl": (99, 99), "ncffn": (1, 2)}), Survey(setup.machine, setup.engine)
    assert assemble(options, open_model(sample), found).options.ranges == {"ngl": (9, 9)}
    with pytest.raises(InputError, match="held fixed and has a range"):
        assemble(replace(options, fixed_flags=("-ngl", "3")), open_model(sample), found)


def test_luck_with_drafts_in_the_rounds_moves_neither_commands_speed(sample):
    """Each check of a draft takes 0.1 s. It yields two tokens over many trials, but three in the rounds."""
    setup = setup_for(sample, devices=(), ctx=2048, prompt_tokens=1000, gen_tokens=500)
    drafting = Config(ubatch=512, threads=8, spec_type="draft-simple", draft_max=3)
    state = SearchState(setup)

    def tell(role, config, checks, tokens):
        number = len(state.trials) + 1
        drafts = Drafting(3 * checks, tokens - checks) if config == drafting else None
        timings = Timing("pp", 512, 0, 1, number, 0), Timing("tg", tokens, 512, checks / 10, number, 0, drafts)
        state.tell(
            Trial(
                number=number, role=role, config=config, effective=state.explicit(config), why="", outcome="ok",
                started=0, ended=1, timings=timings, depth=2040, argv=tuple(server_argv(setup, config)),
            )
        )  # fmt: skip

    tell("baseline", DEFAULTS, 20, 20)
    tell("search", drafting, 400, 800)
    tell("proof", drafting, 400, 800)
    for _ in range(3):
        tell("confirm", DEFAULTS, 20, 20)
        tell("confirm", drafting, 10, 30)
    result = result_for(state, drafting, 60, False)
    assert result.baseline.tg == pytest.approx(10, rel=0.1)
    assert result.best.tg == pytest.approx(20, rel=0.1)
