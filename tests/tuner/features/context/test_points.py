"""A measured point's speeds, where a stall or luck with drafts has moved single timings."""

import pytest

from tests.support import setup_for
from tuner import Config, Trial, events
from tuner.features.context.points import point_from, updated
from tuner.llamacpp.argv import server_argv
from tuner.records.jobs import ContextPoint
from tuner.records.trials import Drafting, Timing
from tuner.search.state import SearchState
from tuner.search.verdict import result_for
from tuner.sessions.session import Session

DRAFTING = Config(ubatch=512, threads=8, spec_type="draft-simple", draft_max=3)


def filled(sample, name, prompt_seconds, checks, tokens):
    """Return a point, its session and its state. Each check of a draft takes 0.1 s."""
    setup = setup_for(sample, devices=(), ctx=2048, cached_tokens=1000, prompt_tokens=100, gen_tokens=900)
    prompts = [Timing("pp", 100, 1000, seconds, request=0) for seconds in prompt_seconds]
    reply = Timing("tg", tokens, 1100, checks / 10, request=0, drafting=Drafting(3 * checks, tokens - checks))
    trial = Trial(
        number=1, role="proof", config=DRAFTING, effective=DRAFTING, why="", outcome="ok", started=0, ended=1,
        timings=(*prompts, reply), depth=2044, argv=tuple(server_argv(setup, DRAFTING)),
    )  # fmt: skip
    state = SearchState(setup)
    state.tell(trial)
    session = Session(name, setup)
    session.apply(events.TrialEnded(1, trial))
    session.apply(events.Finished(1, result_for(state, DRAFTING, 1, stopped=False, chosen=True)))
    return point_from(ContextPoint(ctx=2048, cache_type="f16", session=name), session, state), session, state


def test_stalled_prompts_do_not_lower_a_point(sample):
    point, _, _ = filled(sample, "a", [0.5, 1.0, 1.7, 1.0, 1.4], checks=20, tokens=40)
    assert (point.basis, point.pp) == ("measured", pytest.approx(100))


def test_a_lucky_reply_is_evened_out_by_the_drafts_of_other_lengths(sample):
    lucky, session, state = filled(sample, "a", [1.0], checks=10, tokens=35)
    _, other, _ = filled(sample, "b", [1.0], checks=190, tokens=365)
    assert lucky.tg == pytest.approx(35)
    assert updated(lucky, state, [other, session]).tg == pytest.approx(20)
