"""The verdict where Triton hides its statistics, from timings of the kind that the real one gives."""

import pytest

from tuner.features.probe.replies import Reply
from tuner.features.probe.triton.diagnosis import diagnose
from tuner.features.probe.triton.figures import TritonRound, make_levels
from tuner.features.probe.triton.server import Batcher, Model, ModelConfig

TRANSFER_MS = 30
GAP_MS = 1


def timed(batch, ends_ms):
    replies = []
    for place, end_ms in enumerate(ends_ms):
        sent = 1 + place * GAP_MS / 1000
        replies.append(Reply(sent, 0, delivered=sent, ended=1 + (TRANSFER_MS + end_ms) / 1000))
    return TritonRound(batch, replies, {})


@pytest.mark.parametrize(
    ("delay_ms", "lone_ms", "batch_ms", "ends_ms", "verdict", "causes"),
    [
        (0, 40, 42, [40] + [82] * 7, "batched", []),
        (100, 101, 1, [8] * 8, "batched", []),
        (100, 120, 160, [167] * 8, "serial", ["model-loops"]),  # though the client's gain is six times
        (0, 20, 21, [20] + [160] * 7, "serial", ["model-loops"]),
        (0, 0.5, 0.6, [0.5 + place for place in range(8)], "serial", ["queue-delay-too-short"]),
    ],
)
def test_the_config_and_the_timings_stand_in_for_statistics(delay_ms, lone_ms, batch_ms, ends_ms, verdict, causes):
    config = ModelConfig(max_batch_size=8, dynamic_batching=Batcher([8], delay_ms * 1000))
    model = Model("m", "/models/m", [], config, {"m": config})
    rounds = [timed(1, [lone_ms]), timed(8, [batch_ms]), timed(1, ends_ms)] * 2
    diagnosis = diagnose(model, "m", rounds, make_levels(rounds, "m"), TRANSFER_MS / 1000, str)
    assert (diagnosis.verdict, diagnosis.causes) == (verdict, causes)
    assert "no-statistics" in {finding.id for finding in diagnosis.findings}
