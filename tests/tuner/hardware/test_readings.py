"""From a constructed tree or counter to a real trial's verdict, and to the graph."""

from dataclasses import replace

import pytest

from tests.support import setup_for
from tests.support.scenes import make_session, make_setup, visible_text
from tests.tuner.hardware.trees import MIB, add_amd_apu, add_amd_card, add_client, add_intel, write
from tuner import events
from tuner.core.control import Control
from tuner.core.knobs import Config
from tuner.engines.embedded import EmbeddedEngine
from tuner.hardware import gauges, linux_gpus, nvml, windows_gpus
from tuner.hardware.gpu import Gpu
from tuner.hardware.telemetry import Usage, free_vram_mib
from tuner.hardware.windows_api import Adapter
from tuner.measure.clock import Clock
from tuner.measure.runner import Runner, TrialRequest
from tuner.records.engine_info import Device
from widgets.plots.timeline import Timeline
from widgets.plots.traces import Traces, vram_series

ARC = Device("SYCL0", "Intel(R) Arc(TM) A770 Graphics", 16384, 16384)
APU = Device("Vulkan0", "AMD Radeon 780M Graphics (RADV PHOENIX)", 16512, 15000)
RADEON = Device("ROCm0", "AMD Radeon RX 7900 XT", 20464, 20000)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(nvml, "find_gpus", tuple)
    monkeypatch.setattr(gauges, "_from_system", lambda: linux_gpus.find_gauges(tmp_path))
    yield tmp_path
    gauges._gauges.cache_clear()


def test_a_card_that_nvml_covers_appears_once(root, monkeypatch):
    cards = tuple(Gpu(i, "NVIDIA GeForce RTX 3060", f"0000:0{i + 1}:00.0", 12288, False) for i in range(2))
    adapters = [
        Adapter("Intel(R) UHD Graphics 770", 1, "0000:00:02.0", 128, 16000, True),
        Adapter("GeForce RTX 3060", 2, "0000:01:00.0", 12100, 16000, False),
        Adapter("NVIDIA GeForce RTX 3060", 3, None, 12100, 16000, False),
        Adapter("AMD Radeon RX 7600", 4, "0000:07:00.0", 8176, 16000, False),
    ]
    monkeypatch.setattr(nvml, "find_gpus", lambda: cards)
    monkeypatch.setattr(gauges, "_from_system", lambda: windows_gpus.find_gauges(adapters, lambda path: {}))
    found = gauges.find_gpus()
    assert found[:2] == cards
    assert [(gpu.index, gpu.name) for gpu in found[2:]] == [(2, adapters[3].name), (3, adapters[0].name)]


def test_a_stored_gpu_is_not_given_anothers_readings(root):
    add_amd_card(root)
    (card,) = gauges.find_gpus()
    assert (free_vram_mib(card), free_vram_mib(replace(card, name="Some other GPU"))) == (19564, None)


def fill_the_card(root):
    add_amd_card(root, used=20300)


def fill_the_apu(root):
    write(add_amd_apu(root), {"mem_info_gtt_used": 15900 * MIB})


def fill_the_arc(root):
    add_intel(root, "0000:05:00.0", "0x56a0")
    add_client(root, 10, 3, "0000:05:00.0", 1, {"resident-vram0": "16300 MiB"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fill", "device", "used", "outcome"),
    [(fill_the_card, RADEON, 20300, "tight"), (fill_the_apu, APU, 16400, "ok"), (fill_the_arc, ARC, 16300, "ok")],
)
def test_only_a_reading_that_tells_what_is_free_fails_a_trial(root, sample, fill, device, used, outcome):
    fill(root)
    on_cpu = setup_for(sample, (), ctx=512, prompt_tokens=64, gen_tokens=8)
    machine = replace(on_cpu.machine, gpus=gauges.find_gpus())
    setup = replace(setup_for(sample, (device,), ctx=512, prompt_tokens=64, gen_tokens=8), machine=machine)
    engine, config = EmbeddedEngine(on_cpu), Config(threads=1)
    order = TrialRequest(1, "search", config, "", (), 1, 120, lambda report: config, print, {device.name: 1024})
    run, seen = Runner(setup, engine, Clock(), Control()).run(order), []
    try:
        with pytest.raises(StopIteration) as ended:
            while True:
                seen.append(next(run))
    finally:
        engine.close()
    assert {event.usage.vram_mib for event in seen} == {(used,)}
    assert (ended.value.value.outcome, bool(ended.value.value.least_free_mib)) == (outcome, outcome != "ok")


@pytest.mark.parametrize(
    ("device", "drawn", "notes"),
    [
        (RADEON, ("RX 7900 XT", 20464 / 1024, 19440 / 1024), []),
        (ARC, ("Arc A770", 16, None), ["Arc A770: your programs only."]),
        (APU, ("Radeon Graphics", 16512 / 1024, None), ["Radeon Graphics shares the RAM."]),
    ],
)
def test_the_graph_draws_a_reserve_only_where_it_is_guarded(root, sample, device, drawn, notes):
    {RADEON: fill_the_card, ARC: fill_the_arc, APU: fill_the_apu}[device](root)
    add_intel(root, "0000:00:02.0", "0x4680")  # idle
    traces = Traces(make_session(make_setup(sample, gauges.find_gpus(), (device,))))
    traces.catch_up()
    series, said = vram_series(traces)
    assert ([(each.name, each.total, each.limit) for each in series], said) == ([drawn], notes)


def test_a_gpu_is_unknown_until_it_gives_a_reading(root, sample, qtbot):
    fill_the_arc(root)
    session, timeline = make_session(make_setup(sample, gauges.find_gpus(), (ARC,))), Timeline()
    qtbot.addWidget(timeline)
    session.samples[:] = [events.Sampled(1, Usage((None,), 4096, None))]
    timeline.show_session(session, live=True)
    assert "cannot be read" in visible_text(timeline.vram) and "GiB" not in visible_text(timeline.vram)
    session.apply(events.Sampled(11, Usage((3072,), 4096, None)))
    timeline.show_session(session, live=True)
    assert "cannot be read" not in visible_text(timeline.vram) and "3.0" in visible_text(timeline.vram)
