import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from app.main import main
from tests.support import CARD, cli_json, setup_for
from tests.support.handoffs import saved_session
from tests.support.rpc import free_address
from tuner import Config, Options, events, open_model
from tuner.llamacpp.placement import devices_of
from tuner.predict.memory.formula import Formula, Slots
from tuner.predict.memory.splitting import line_ups, share_layers
from tuner.records.engine_info import Device
from tuner.records.setup import FixedFlags
from tuner.search.state import SearchState

SMALLER = Device("CUDA1", "Other GPU", 8192, 7900)
TWIN = replace(CARD, name="CUDA1")
REMOTE = Device("RPC0", "127.0.0.1:1", 16384, 16000)


@pytest.mark.parametrize(
    "config",
    [
        Config(ngl=49, ncmoe=10, split="33,16"),
        Config(ngl=30, ncmoe=25, devices="CUDA1,CUDA0", split="0.7/0.3"),
        Config(ngl=49, ncmoe=40, devices="CUDA1"),
    ],
)
def test_each_cards_share_agrees_with_llama_cpp(rig, config):
    path = rig.MODELS_DIR / "qwen3-30b-a3b.gguf"
    command = [rig.TOOLS_DIR / "llama-fit-params", "-m", path, "-c", "8192", "--fit-print", "on"]
    with rig.powered_on(rig.machine_named("two-cards")) as env:
        table = subprocess.check_output([*command, *config.describe().split()], env=env, text=True)
    theirs = {
        device: pytest.approx([int(weights), int(cache)], rel=0.01, abs=1)
        for device, weights, cache, _ in map(str.split, table.splitlines())
    }
    ours = Formula(open_model(path), [CARD, SMALLER], Slots(8192)).buffers(config)
    assert {name: [sizes.weights_mib, sizes.cache_mib] for name, sizes in ours.items() if sizes.total_mib} == theirs


def test_tensor_rules_move_experts_and_the_first_match_wins(rig):
    model = open_model(rig.MODELS_DIR / "qwen3-30b-a3b.gguf")
    ruled = Formula(model, [CARD], Slots(8192), (r"blk\.[234]\d\.=CUDA0", "exps=CPU")).buffers(Config())
    assert ruled == Formula(model, [CARD], Slots(8192)).buffers(Config(ncmoe=20))


@given(st.lists(st.integers(1, 50), max_size=30), st.integers(0, 30), st.sampled_from([SMALLER, TWIN, REMOTE]))
def test_layers_fit_wherever_some_cut_fits(sizes, cut, other):
    devices, rooms = [other, CARD], [sum(sizes[:cut]), sum(sizes[cut:])]
    first, second = share_layers(sizes, devices, rooms)
    assert first + second == len(sizes)
    assert sum(sizes[:first]) <= rooms[0] and sum(sizes[first:]) <= rooms[1]


def test_the_leader_is_filled_twins_share_evenly_and_remotes_get_the_rest():
    assert share_layers([100] * 10, [CARD, SMALLER], [800, 800]) == [8, 2]
    assert share_layers([100] * 10, [CARD, TWIN], [800, 800]) == [5, 5]
    assert share_layers([100] * 10, [REMOTE, CARD], [800, 800]) == [2, 8]


def test_each_kind_of_card_gets_to_lead():
    assert line_ups([CARD]) == ["CUDA0"]
    assert line_ups([CARD, TWIN]) == ["CUDA0,CUDA1", "CUDA0"]
    assert line_ups([SMALLER, CARD]) == ["CUDA0,CUDA1", "CUDA0", "CUDA1,CUDA0", "CUDA1"]
    assert line_ups([REMOTE]) == ["RPC0", "none"]


def test_the_split_follows_the_placement_unless_it_is_held(rig):
    path, cards = rig.MODELS_DIR / "qwen3-30b-a3b.gguf", (CARD, SMALLER)
    state = SearchState(setup_for(path, cards, ctx=32768))
    both = [config for config in state.space.edges() if config.split and not config.devices]
    fullest = min(both, key=lambda config: config.ncmoe or 0)
    assert state.memory.fits_gpus(fullest) and not state.memory.fits_gpus(replace(fullest, split=None))
    assert len({config.split for config in both}) > 3
    held = SearchState(setup_for(path, cards, FixedFlags(Config(split="3,1")), ctx=32768))
    assert {(config.devices, config.split) for config in held.space.edges()} == {(None, "3,1")}


def test_the_first_trial_on_two_cards_keeps_the_reserve(rig):
    script = """
import sys, tuner
run = tuner.tune(tuner.Options(model=sys.argv[1], ctx=32768, prompt_tokens=8000, gen_tokens=300, vram_reserve=256))
first = next(event.trial for event in run if isinstance(event, tuner.events.TrialEnded))
run.close()
print(first.role, first.outcome, *first.least_free_mib)
"""
    with rig.powered_on(rig.machine_named("two-cards,load_gbs=100")) as env:
        seen = subprocess.check_output([sys.executable, "-c", script, rig.MODELS_DIR / "qwen3-30b-a3b.gguf"], env=env)
    assert seen.split() == [b"search", b"ok", b"CUDA0", b"CUDA1"]


def test_a_setting_that_takes_more_memory_may_bring_in_a_further_card(rig):
    setup = setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", devices=(CARD, SMALLER), prompt_tokens=4000)
    space = SearchState(setup).space
    on_one_card = space.with_value(space.start(), "devices", "CUDA0")
    varied = space.vary(on_one_card, "ubatch", [4096])
    assert {len(devices_of(setup.engine.devices, config)) for config in varied} == {1, 2}


def test_a_gpu_that_shares_the_ram_counts_once(rig):
    path, config = rig.MODELS_DIR / "qwen3-30b-a3b.gguf", Config(ngl=49)
    setup = setup_for(path, [Device("Vulkan0", "Some GPU", 24576, 24000)], ram_mib=16384, ctx=4096)
    unified = replace(setup.machine, gpus=(replace(setup.machine.gpus[0], unified=True),))
    assert SearchState(setup).space.allows(config)
    assert not SearchState(replace(setup, machine=unified)).space.allows(config)


def test_the_embedded_engine_obeys_the_devices_and_the_split(rig):
    script = """
import sys, tuner
from tuner.engines.embedded import EmbeddedEngine
from tuner.search.preparation import prepare
from tuner.core.generators import finish
engine = EmbeddedEngine(prepare(tuner.Options(model=sys.argv[1], engine="embedded", ctx=512)))
buffers = finish(engine.load(tuner.Config(devices="CUDA1,CUDA0", split="30,3"))).buffers
print(buffers["CUDA1"].weights_mib / buffers["CUDA0"].weights_mib)
"""
    with rig.powered_on(rig.machine_named("two-cards,load_gbs=100")) as env:
        ratio = subprocess.check_output([sys.executable, "-c", script, rig.MODELS_DIR / "mistral-7b.gguf"], env=env)
    assert 8 < float(ratio) < 12


def test_remote_devices_are_in_the_plan(rpc_servers, real_server, sample):
    plan = cli_json("plan", sample, "--server", real_server, "--rpc", ",".join(rpc_servers), "--ctx", 512)
    assert list(plan["devices"]) == ["RPC0", "RPC1", "Host"]
    assert all(device["weights_mib"] > 0 for device in plan["devices"].values())


def test_a_session_with_remote_devices_hands_off(rpc_servers, real_server, sample):
    address = next(iter(rpc_servers))
    *_, found = tuner.hand_off(saved_session(sample, real_server, "--rpc", address), tuner.HandoffOptions(rounds=1))
    assert found.cache_n == found.prompt_tokens - 1 and not found.warnings


@pytest.mark.parametrize("moment", [events.SpeedSeen, events.TrialStarted], ids=["in mid-trial", "between trials"])
def test_a_server_that_is_killed_is_named_and_the_search_goes_on(rpc_servers, real_server, sample, moment):
    (_, _), (address, doomed) = rpc_servers.items()
    flags, control = ("--rpc", ",".join(rpc_servers)), tuner.Control()
    options = Options(model=str(sample), server=str(real_server), ctx=512, prompt_tokens=128, fixed_flags=flags)
    trials, notices, is_remote = [], [], False
    for event in tuner.tune(options, control):
        if isinstance(event, events.TrialStarted):
            is_remote = event.config.devices != "none"
        if isinstance(event, moment) and is_remote:
            doomed.kill()
        elif isinstance(event, events.Notice):
            notices.append(event.text)
        elif isinstance(event, events.TrialEnded):
            trials.append(event.trial)
            if event.trial.outcome == "ok" and doomed.poll() is not None:
                control.stop()
    crashed = next(trial for trial in trials if trial.outcome == "crash")
    assert crashed.buffers.keys() == ({"RPC0", "RPC1", "Host"} if moment is events.SpeedSeen else set())
    assert trials[-1].outcome == "ok"
    assert any(f"{address} cannot be reached" in notice for notice in notices)
    assert event.result.config.devices == "none" and "--rpc" not in event.result.argv


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--rpc", "{}:{}".format(*free_address())], "cannot be reached"),
        (["--rpc", "127.0.0.1"], "needs HOST:PORT"),
        (["--rpc", "127.0.0.1:1,127.0.0.1:1"], "each once"),
        (["--rpc", "127.0.0.1:1", "--engine", "embedded"], "needs a llama-server"),
        (["--", "-dev", "CUDA7"], "not here"),
    ],
    ids=["down", "no port", "twice", "embedded", "unknown device"],
)
def test_a_device_that_cannot_be_had_is_refused(real_server, sample, capsys, words, cause):
    assert main(["tune", str(sample), "--server", str(real_server), *words]) == 2
    assert cause in capsys.readouterr().err
