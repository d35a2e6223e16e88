import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tuner.hardware.trees import MIB, add_amd_apu, add_amd_card, add_client, add_gpu, add_intel, write
from tuner.hardware.gpu import Gpu
from tuner.hardware.linux_gpus import find_gauges, held_mib

ARC = "0000:05:00.0"


def test_an_amd_card_is_named_and_followed(tmp_path):
    device = add_amd_card(tmp_path)
    (gauge,) = find_gauges(tmp_path)
    assert gauge.gpu == Gpu(0, "AMD Radeon RX 7900 XT", "0000:03:00.0", 20464, shared=True)
    assert gauge.used_mib(None) == 900
    write(device, {"mem_info_vram_used": 15000 * MIB})
    assert gauge.used_mib(None) == 15000
    shutil.rmtree(device)
    assert gauge.used_mib(None) is None


@pytest.mark.parametrize(
    ("used", "output", "shared"), [(16, "disabled", False), (16, "enabled", True), (900, "", True)]
)
def test_a_display_or_another_user_makes_a_card_shared(tmp_path, used, output, shared):
    write(add_amd_card(tmp_path, used=used), {"drm/card0/card0-DP-1/enabled": output})
    assert next(find_gauges(tmp_path)).gpu.shared == shared


def test_an_apu_counts_both_pools_and_does_not_tell_what_is_free(tmp_path):
    add_amd_apu(tmp_path)
    (gauge,) = find_gauges(tmp_path)
    assert gauge.gpu == Gpu(0, "AMD Radeon Graphics", "0000:c5:00.0", 16512, True, True, 512, tells_free=False)
    assert gauge.used_mib(None) == 500 + 700


@pytest.mark.parametrize("text", ["", "N/A", "-1"])
def test_an_unreadable_counter_is_unknown(tmp_path, text):
    write(add_amd_card(tmp_path), {"mem_info_vram_used": text})
    (gauge,) = find_gauges(tmp_path)
    assert (gauge.used_mib(None), gauge.gpu.tells_free) == (None, False)


def test_other_vendors_and_missing_folders_give_no_gpu(tmp_path):
    assert not list(find_gauges(tmp_path))
    add_gpu(tmp_path, "0000:01:00.0", {"vendor": "0x10de"})
    assert not list(find_gauges(tmp_path))


def test_intel_clients_count_once_for_each_device(tmp_path):
    add_intel(tmp_path, "0000:00:02.0", "0x4680")
    add_intel(tmp_path, ARC, "0x56a0")
    add_intel(tmp_path, "0000:09:00.0", "0xe20b")
    on_card = {"total-vram0": "900 MiB", "resident-vram0": "512 MiB", "resident-gtt": "64 MiB"}
    for pid, descriptor in ((10, 3), (10, 4), (11, 3)):  # duplicated, and inherited
        add_client(tmp_path, pid, descriptor, ARC, 7, on_card)
    add_client(tmp_path, 12, 3, ARC, 8, {"resident-local0": "2048 KiB", "resident-stolen-local0": "9 MiB"})
    add_client(tmp_path, 12, 4, "0000:00:02.0", 7, {"resident-system0": 3 * MIB})
    integrated, card, unlisted = gauges = list(find_gauges(tmp_path))
    assert [(gauge.gpu.name, gauge.gpu.unified, gauge.gpu.tells_free) for gauge in gauges] == [
        ("Intel UHD Graphics 770", True, False),
        ("Intel Arc A770", False, False),
        ("Intel GPU", False, False),
    ]
    assert card.users() == {10: 512, 12: 2}
    assert (integrated.used_mib(None), card.used_mib(None), unlisted.used_mib(None)) == (3, 514, None)


def test_an_engine_behind_a_script_is_seen_as_soon_as_it_opens_the_card(tmp_path):
    add_intel(tmp_path, ARC, "0x56a0")
    add_client(tmp_path, 10, 3, ARC, 1, {"engine-render": "5 ns"})  # an older kernel, which tells no memory
    (gauge,) = find_gauges(tmp_path)
    assert gauge.used_mib(20) is None
    write(tmp_path, {"proc/20/task/20/children": "21 "})
    add_client(tmp_path, 21, 5, ARC, 2, {"resident-vram0": "4000 MiB"})
    assert gauge.used_mib(20) == 4000
    shutil.rmtree(tmp_path / "proc/21")
    assert gauge.used_mib(None) is None


@given(st.integers(0, 1 << 30), st.sampled_from([("", 1), (" KiB", 1024), (" MiB", MIB)]), st.text())
def test_sizes_are_read_in_every_unit_and_under_both_names_once(number, unit, noise):
    size, mib = f"{number}{unit[0]}", number * unit[1] / MIB
    assert held_mib({"memory-vram": size, "memory-gtt": noise}, unified=False) == mib
    assert held_mib({"memory-vram": size, "resident-vram": size, "resident-gtt": size}, unified=True) == 2 * mib
    assert held_mib({"resident-vram": f"x{noise}"}, unified=False) is None
