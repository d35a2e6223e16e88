"""Which card each device is, and how much it really has free."""

from dataclasses import replace

import pytest

import tuner
from tests.tuner.features.fetch.fixtures import install
from tuner import Options, open_model
from tuner.engines import surveying
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import find_machine
from tuner.records.engine_info import Device
from tuner.search.preparation import assemble

RADEON = "AMD Radeon RX 7900 XTX"
IDLE = Gpu(0, RADEON, "0000:03:00.0", 24560, shared=False)
WITH_DISPLAY = Gpu(1, RADEON, "0000:07:00.0", 24560, shared=True)
FREE_MIB = {IDLE: 24530, WITH_DISPLAY: 3000}


@pytest.mark.parametrize(
    ("gpus", "logged_address", "free_mib", "reserve_mib"),
    [
        ((WITH_DISPLAY,), "unknown id", 3000, 1024),
        ((IDLE, WITH_DISPLAY), WITH_DISPLAY.pci, 3000, 1024),
        ((IDLE, WITH_DISPLAY), IDLE.pci, 24410, 256),
        ((IDLE, WITH_DISPLAY), "unknown id", 24410, 1024),
    ],
    ids=["one full card", "the second of twins", "the first of twins", "either twin"],
)
def test_the_only_visible_card_gets_its_own_free_memory_and_reserve(
    real_server, sample, tmp_path, monkeypatch, gpus, logged_address, free_mib, reserve_mib
):
    """HIP on Windows lists a full card as all but free."""
    server = install(
        tmp_path / "llama-server",
        f'case "$*" in *--list-devices) echo "  ROCm0: {RADEON} (24560 MiB, 24410 MiB free)"; exit;;',
        f'*--port*) echo "llama_model_load: using device ROCm0 ({RADEON}) ({logged_address}) - 24410 MiB free"; exit;;',
        f'esac; exec "{real_server}" "$@"',
    )
    monkeypatch.setattr("tuner.engines.devices_in_use.sample_model", lambda: sample)
    monkeypatch.setattr(surveying, "find_machine", lambda: replace(find_machine(), gpus=gpus))
    monkeypatch.setattr(surveying, "free_vram_mib", FREE_MIB.get)
    setup = assemble(Options(model=str(sample)), open_model(sample), tuner.survey("server", server))
    assert (setup.engine.devices[0].free_mib, setup.reserve_mib) == (free_mib, (reserve_mib,))


@pytest.mark.parametrize("engine", ["server", "embedded"])
def test_both_engines_tell_their_devices_addresses(power_on, engine):
    power_on("two-cards")
    devices = tuner.survey(engine).engine.devices
    assert [replace(device, description="") for device in devices] == [
        Device("CUDA0", "", 12288, 11528, "0000:01:00.0"),
        Device("CUDA1", "", 8192, 7922, "0000:02:00.0"),
    ]
