"""Speed against context length."""

import json
from dataclasses import replace

import pytest

import tuner
from app.main import main
from tests.support.jobs import stopped_when
from tests.support.runs import linux_only
from tuner import Options, Store
from tuner.features.context import one_length
from tuner.features.context.lengths import lengths_up_to, next_towards_longest
from tuner.features.context.one_length import leave_room_for_depth
from tuner.features.context.points import updated
from tuner.features.context.wording import headline_of, meets_nothing, notes_of, table
from tuner.records.jobs import ContextCurve, ContextPoint
from tuner.search.preparation import prepare
from tuner.search.state import SearchState


def curve_of(speeds, basis="measured", **floors):
    points = [
        ContextPoint(ctx=ctx, cache_type="f16", pp=500, tg=tg, basis=basis, weights_in_ram=0.2 * (tg < 30))
        for ctx, tg in speeds.items()
    ]
    options = Options(model="", **floors)
    return ContextCurve(
        id="1", created="", name="", status="finished", options=options, points=tuple(points), has_gpu=True
    )


def test_the_lengths_double_from_4k_and_end_at_the_longest():
    assert lengths_up_to(131072) == [4096, 8192, 16384, 32768, 65536, 131072]
    assert lengths_up_to(40960)[-2:] == [32768, 40960]
    assert lengths_up_to(2048) == [512, 1024, 2048]
    assert lengths_up_to(32768, request_tokens=8300) == [16384, 32768]
    assert lengths_up_to(64) == [64]


def test_the_search_for_the_longest_halves_the_gap_and_then_proves_what_is_predicted_to_hold():
    job = curve_of({16384: 40, 32768: 25, 65536: 12.5}, min_tg=20)
    assert next_towards_longest(job, may_add=True).ctx == 49152
    assert next_towards_longest(job, may_add=False) is None
    predicted = curve_of({32768: 25, 36864: 22, 40960: 20.1}, "predicted", min_tg=20)
    assert next_towards_longest(predicted, may_add=True) == predicted.points[1]
    assert next_towards_longest(curve_of({32768: 20.2, 65536: 10}, min_tg=20), may_add=True) is None


def test_a_floor_that_nothing_meets_is_named_with_the_best_that_there_is():
    job = curve_of({4096: 40, 8192: 25}, min_tg=100)
    assert next_towards_longest(job, may_add=True) is None and meets_nothing(job)
    assert headline_of(job).startswith("No context keeps 100 tokens/s of generation when full: at best, at 4k")
    assert "With the f16 cache, weights start to leave the GPU at 8k." in notes_of(job)


def test_predicted_points_look_different():
    assert table(curve_of({4096: 41.26}))[0][2:5] == ["500", "41.3", "measured"]
    assert table(curve_of({4096: 41.26}, "predicted"))[0][2:5] == ["≈500", "≈41", "predicted"]


@pytest.mark.parametrize("ctx", ["1m", "1", "0"])
def test_a_context_that_the_model_does_not_allow_is_refused(sample, capsys, ctx):
    assert main(["context", str(sample), "--ctx", ctx]) == 2
    assert "trained for" in capsys.readouterr().err and tuner.saved_jobs() == []


@linux_only
def test_a_long_context_leaves_room_for_a_copy_of_one_layers_cache(rig, power_on):
    """This model's layers each cache 2 KiB a token. At 128k, its peak rose by 205 MiB as the context filled."""
    power_on("desktop-12g")
    setup = prepare(Options(model=str(rig.MODELS_DIR / "qwen3-30b-a3b.gguf"), ctx=131072, vram_reserve=256))
    state = SearchState(setup)
    leave_room_for_depth(state)
    placements = list(state.space.vary_placement(state.space.start()))
    assert state.memory.margin_mib == 256 and placements
    assert all(state.memory.free_mib(config)["CUDA0"] >= 512 for config in placements)


@linux_only
def test_a_stopped_curve_resumes_and_proves_the_longest_context(rig, power_on, capsys):
    machine = "tower-24g,skip_clock=1"
    power_on(machine)
    flags = ("-t", "8", "-tb", "8", "-fa", "on", "-ub", "512")
    options = Options(model=rig.MODELS_DIR / "llama-3.1-8b.gguf", ctx=2048, gen_tokens=64, min_tg=20, fixed_flags=flags)
    stopped = stopped_when(lambda job: job.points[0].tg, lambda control: tuner.context_curve(options, control))
    assert stopped.status == "stopped" and [point.is_done for point in stopped.points] == [True, False, False]

    assert main(["jobs", "resume", stopped.id, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [(point["ctx"], point["basis"]) for point in report["points"]] == [
        (ctx, "measured") for ctx in (512, 1024, 2048)
    ]
    assert report["points"][0]["tg"] == stopped.points[0].tg
    longest = report["longest"]
    assert (longest["ctx"], longest["verified"]) == (2048, True)
    assert list(Store().load(longest["session"]).argv) == longest["argv"]
    request = longest["request"]
    assert 2000 < sum(request.values()) <= 2048
    truth = rig.score(rig.machine_named(machine), longest["argv"][1:], request["prompt"], 64, cached=request["cached"])
    assert longest["tg"] == pytest.approx(truth["tg"], rel=0.03)

    # An earlier reply outvotes a slow last one only if it ran at nearly the same depth.
    point = tuner.saved_jobs()[0].points[-1]
    session = Store().load(point.session)
    fill = session.trials[-1]
    *_, earlier, last = (each for each in fill.timings if each.phase == "tg" and each.request is not None)
    slowed = replace(last, seconds=10 * last.seconds)
    for depth, counted in ((earlier.depth, slowed), (last.depth - 100, earlier)):
        changed = {last: slowed, earlier: replace(earlier, depth=depth)}
        session.trials[-1] = replace(fill, timings=tuple(changed.get(each, each) for each in fill.timings))
        speed = updated(point, SearchState(session.setup), [session]).tg
        assert speed == pytest.approx(counted.tokens / counted.seconds, rel=0.03)


@linux_only
def test_a_short_length_gets_the_better_setting_that_a_longer_one_found(rig, power_on, idle_cores, monkeypatch):
    """The shortest length's search is cut to one trial, so that only the next one finds the MTP head."""
    monkeypatch.setattr(one_length, "_FIRST_SEARCH_SHARE", 0)
    power_on("tower-24g,skip_clock=1")
    flags = ("-t", "8", "-tb", "8", "-fa", "on", "-ub", "256")
    options = Options(model=rig.MODELS_DIR / "qwen3.6-27b-mtp.gguf", ctx=512, fixed_flags=flags)
    curves = [item for item in tuner.context_curve(options) if isinstance(item, ContextCurve)]
    at_first = next(curve.points[0] for curve in curves if curve.points[0].tg)
    short, long = curves[-1].points
    assert at_first.config.spec_type != short.config.spec_type == long.config.spec_type == "draft-mtp"
    assert short.basis == "measured" and short.tg > 1.3 * at_first.tg
    assert Store().load(short.session).argv == short.argv


@linux_only
def test_time_that_fills_no_context_goes_to_one_deep_fill_which_a_stop_does_not_skip(rig, power_on):
    power_on("tower-24g,gpu_tflops=8,noise=0.005")
    flags = ("-t", "8", "-tb", "8", "-fa", "on", "-ub", "256")
    lengths = {"ctx": 65536, "prompt_tokens": 8000, "gen_tokens": 64}
    options = Options(model=rig.MODELS_DIR / "llama-3.1-8b.gguf", fixed_flags=flags, budget=60, **lengths)
    stopped = stopped_when(lambda job: job.points[-1].tg, lambda control: tuner.context_curve(options, control))
    assert stopped.status == "stopped" and [point.filled for point in stopped.points] == [0, 0, 0]

    *_, curve = tuner.resume_context_curve(stopped.id, budget=20)
    *shorter, longest = curve.points
    assert curve.status == "finished" and {point.basis for point in curve.points} == {"predicted"}
    assert [point.filled for point in shorter] == [0, 0] and 1000 < longest.filled < longest.ctx
