"""Which runs count as disturbed."""

import pytest

from tuner import Config, Trial
from tuner.measure.rounds import slow_timings, stalled_steps
from tuner.records.trials import Drafting, Timing


@pytest.mark.parametrize(("drafted", "slow_count"), [(0, 1), (96, 0)])
def test_a_slow_reply_is_left_out_only_if_nothing_was_drafted(drafted, slow_count):
    def run(number, seconds):
        reply = Timing("tg", 200, 500, seconds, request=0, drafting=Drafting(drafted, drafted // 2))
        return Trial(
            number=number, role="confirm", config=Config(), effective=Config(), why="", outcome="ok", started=0,
            ended=0, timings=(reply,),
        )  # fmt: skip

    assert len(slow_timings([run(1, 2.0), run(2, 3.5)])) == slow_count


@pytest.mark.parametrize("phase", ["pp", "tg"])
@pytest.mark.parametrize("stalls", [[], [0], [7], [2, 6]])
def test_a_stall_in_a_long_fill_is_found_although_the_steps_slow_down_with_depth(phase, stalls):
    steps = [
        Timing(phase, 1000, 8000 * place, (1 + place) * (1.5 if place in stalls else 1 + 0.03 * (-1) ** place))
        for place in range(8)
    ]
    last_tokens = Timing("pp", 20, 64000, 2.0)
    fill = Trial(
        number=1, role="proof", config=Config(), effective=Config(), why="", outcome="ok", started=0, ended=0,
        timings=(*steps, last_tokens),
    )  # fmt: skip

    assert stalled_steps([fill]) == [steps[place] for place in stalls]
