"""Where speed stops growing with threads, and why."""

import json
import math
import random

import pytest

from app.main import main
from tests.support import faulty_server
from tuner import Control, JobError, Options, read_command
from tuner.features.threads.measuring import measure_threads
from tuner.features.threads.scaling import counts_to_measure, judge
from tuner.hardware.cpu import Cpu

GIB = 1 << 30
CLOUD, HYBRID, CONTAINER = Cpu("", 32, 0, 64), Cpu("", 6, 8, 20), Cpu("", 16, 0, 32, quota=4.0)


def judged(cpu, speed, phase="tg", on_gpu=False, ram_bytes=4 * GIB, noise=0.01, seed=0):
    source = random.Random(seed)
    speeds = {n: [speed(n) * math.exp(source.gauss(0, noise)) for _ in range(3)] for n in counts_to_measure(cpu)}
    return judge(phase, speeds, cpu, on_gpu, ram_bytes)


@pytest.mark.parametrize(
    ("cpu", "speed", "changes", "stops_at", "cause"),
    [
        (CLOUD, lambda n: min(n, 16), {}, 16, "bandwidth"),
        (CLOUD, lambda n: min(n, 32) + 0.05 * max(0, n - 32), {"phase": "pp"}, 32, "smt"),
        (CLOUD, lambda n: min(n, 62), {"phase": "pp"}, 62, "no_limit"),
        (CLOUD, lambda n: min(n, 16), {"phase": "pp"}, 16, "contention"),
        (CLOUD, lambda n: min(n, 16) / 100, {}, 16, "contention"),
        (Cpu("", 2, 0, 2), lambda n: 70 / n**3, {}, 1, "contention"),
        (CLOUD, lambda n: 100 * min(n, 8), {"ram_bytes": 20 << 20}, 8, "small_model"),
        (CLOUD, lambda n: 90, {"on_gpu": True, "ram_bytes": 0}, 4, "gpu"),
        (HYBRID, lambda n: n if n <= 6 else 5, {}, 6, "slow_cores"),
        (CONTAINER, lambda n: n if n <= 4 else 1, {}, 4, "quota"),
        (Cpu("", 4, 0, 4), lambda n: n, {}, 4, "no_limit"),
    ],
)
def test_the_knee_and_its_cause(cpu, speed, changes, stops_at, cause):
    scaling = judged(cpu, speed, **changes)
    assert (scaling.stops_at, scaling.likely_cause) == (stops_at, cause)


def test_each_kind_of_thread_is_judged_alone():
    scaling = judged(HYBRID, lambda n: n if n <= 6 else 4.8 if n <= 14 else 3.6, noise=0)
    assert {each.kind: round(each.ratio.value, 2) for each in scaling.changes} == {
        "cores": 2.0,
        "slow_cores": 0.8,
        "smt": 0.75,
    }
    assert scaling.streamed_gib_per_second == pytest.approx(24)


def test_noise_is_seldom_taken_for_a_better_count():
    chosen = [judged(CLOUD, lambda n: 10, noise=0.05, seed=seed).best_threads for seed in range(60)]
    assert chosen.count(32) >= 50
    assert judged(CLOUD, lambda n: 12 if n == 16 else 10, noise=0.02).best_threads == 16
    assert judged(CLOUD, lambda n: {48: 10.15, 64: 10.3}.get(n, 10), noise=0).best_threads == 64


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["server", "embedded"])
def test_the_command_measures_and_judges_a_target(engine, sample, request, capsys):
    server = ["--server", str(request.getfixturevalue("real_server"))] if engine == "server" else []
    target = {"server": 1e-3, "embedded": 1e4}[engine]
    words = ["threads", str(sample), "--engine", engine, *server, "--threads", "1", "--ctx", "128", "--json"]
    assert main([*words, "--prompt-tokens", "64", "--gen-tokens", "16", "--target-seconds", str(target)]) == 0
    report = json.loads(capsys.readouterr().out)
    forecast, found = report["forecast"], report["target"]
    assert [point["threads"] for point in report["tg"]["points"]] == [1]
    assert forecast["seconds"]["value"] == pytest.approx(64 / forecast["pp"]["value"] + 16 / forecast["tg"]["value"])
    if engine == "server":
        assert (found["reached"], found["pp_needed"], found["longest_prompt"]) == ("no", None, 0)
    else:
        assert (found["reached"], found["longest_prompt"]) == ("yes", 64)
        assert 64 / found["pp_needed"] + 16 / forecast["tg"]["value"] == pytest.approx(target)


def test_trials_get_the_variables_of_a_pasted_command(sample, real_server, tmp_path):
    server = faulty_server(tmp_path, real_server, 'echo "error: GGML_SOME is $GGML_SOME."; exit 1')
    command = read_command("GGML_SOME=7 llama-server -m a.gguf -c 512").for_tuning()
    with pytest.raises(JobError, match="GGML_SOME is 7"):
        list(measure_threads(Options(model=str(sample), server=str(server), command=command), counts=[1]))


def test_stopping_at_once_says_that_nothing_was_measured(sample, real_server):
    control = Control()
    control.stop()
    with pytest.raises(JobError, match="Stopped"):
        list(measure_threads(Options(model=str(sample), server=str(real_server)), control=control))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--target-seconds", "0"], "target cannot be 0"),
        (["--target-seconds", "nan"], "time cannot be 'nan'"),
        (["--threads", "4,0"], "each from 1 to 512"),
        (["--threads", "many"], "like 4,8,16"),
        (["--prompt-tokens", "99999"], "prompt cannot be 99,999"),
        (["--", "-t", "2"], "cannot be held fixed"),
    ],
)
def test_bad_input_is_refused(sample, real_server, capsys, words, cause):
    assert main(["threads", str(sample), "--server", str(real_server), *words]) == 2
    assert cause in capsys.readouterr().err
