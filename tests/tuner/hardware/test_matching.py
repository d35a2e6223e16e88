import pytest

from tuner.hardware.cpu import Cpu
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine
from tuner.llamacpp.gpu_matching import match_gpus, set_aside_mib, shares_ram, watched_gpus
from tuner.records.engine_info import Device

GPUS = (
    Gpu(0, "NVIDIA GeForce RTX 3060", None, 12288, True),
    Gpu(1, "NVIDIA GeForce RTX 3060 Ti", None, 8192, True),
    Gpu(2, "AMD Radeon RX 7900 XT", None, 20464, True),
    Gpu(3, "AMD Radeon RX 7900 XTX", None, 24560, True),
    Gpu(4, "AMD Radeon Graphics", None, 16304, True),
    Gpu(5, "Intel Arc A770", None, None, True, tells_free=False),
    Gpu(6, "Intel GPU", None, None, True, tells_free=False),
    Gpu(7, "Intel UHD Graphics 770", None, None, True, unified=True, tells_free=False),
    Gpu(8, "AMD Radeon Graphics", None, 20000, True, unified=True, set_aside_mib=4096, tells_free=False),
)


def machine_with(*gpus):
    return Machine("Linux", Cpu("", 8, 0, 16), 32000, 30000, gpus, None)


@pytest.mark.parametrize(
    ("name", "description", "total", "index"),
    [
        ("Vulkan0", "NVIDIA GeForce RTX 3060 Ti", 8438, 1),
        ("CUDA0", "NVIDIA GeForce RTX 3060", 11906, 0),
        ("CUDA0", "NVIDIA GeForce RTX 4070", 12282, None),
        ("Vulkan0", "Radeon RX 7900 XTX (RADV NAVI31)", 24560, 3),
        ("Vulkan0", "AMD Radeon RX 7900 XT (RADV NAVI31)", 20464, 2),
        ("ROCm0", "AMD Radeon RX 7900 XTX", 24560, 3),
        ("ROCm0", "AMD Radeon Graphics", 20464, 2),
        ("ROCm0", "AMD Radeon RX 9070 XT", 16304, 4),
        ("Vulkan0", "AMD Radeon Graphics (RADV GFX1201)", 16304, 4),
        ("Vulkan0", "AMD Radeon Graphics (RADV PHOENIX)", 15800, 8),
        ("Vulkan0", "AMD Radeon 780M Graphics (RADV PHOENIX)", 15800, 8),
        ("SYCL0", "Intel(R) Arc(TM) A770 Graphics", 15473, 5),
        ("Vulkan0", "Intel(R) Arc(tm) A770 Graphics (DG2)", 16032, 5),
        ("Vulkan0", "Intel(R) Arc(tm) B580 Graphics (BMG G21)", 12216, 6),
        ("Vulkan0", "Intel(R) UHD Graphics 770 (ADL-S GT1)", 24000, 7),
        ("Vulkan0", "Intel(R) Graphics (ADL GT2)", 24000, 7),
        ("Vulkan0", "llvmpipe (LLVM 15.0.7, 256 bits)", 32000, None),
        ("RPC0", "AMD Radeon RX 7900 XTX", 24560, None),
    ],
)
def test_each_back_ends_name_finds_its_gpu(name, description, total, index):
    found = match_gpus([Device(name, description, total, total)], GPUS).get(name)
    assert (found and found.index) == index


def test_an_address_settles_what_names_cannot():
    gpus = [Gpu(i, "Intel GPU", f"0000:0{i}:00.0", None, True, tells_free=False) for i in range(2)]
    devices = [Device(f"Vulkan{i}", "Intel(R) Graphics (BMG G31)", 32000, 32000) for i in range(2)]
    assert [gpu.index for gpu in match_gpus(devices, gpus, {"Vulkan1": "0000:00:00.0"}).values()] == [1, 0]
    assert watched_gpus(devices, gpus) == {}


@pytest.mark.parametrize(
    ("description", "shares"),
    [
        *((name, True) for name in ("Apple M4 Max", "NVIDIA GB10", "Orin", "AMD Radeon(TM) 8060S Graphics")),
        *((name, True) for name in ("Intel(R) Arc(TM) 140T", "Intel(R) Iris(R) Xe Graphics", "Adreno (TM) 750")),
        *((name, False) for name in ("AMD Radeon RX 7600S", "AMD Radeon Pro 5500M", "Radeon RX Vega", "Tesla T4")),
        *((name, False) for name in ("Intel(R) Arc(TM) A770M Graphics", "AMD Radeon Graphics (RADV GFX1201)")),
    ],
)
def test_where_the_system_is_silent_the_name_tells_unified_memory(description, shares):
    assert shares_ram(Device("Vulkan0", description, 8000, 8000), machine_with()) == shares
    assert not shares_ram(Device("RPC0", description, 8000, 8000), machine_with())


def test_a_mig_slice_is_not_given_its_whole_cards_readings():
    card = Gpu(0, "NVIDIA H100 80GB HBM3", "0000:18:00.0", 81559, False)
    part = Device("CUDA0", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", 9984, 9890)
    assert match_gpus([part], [card]) == match_gpus([part], [card], {"CUDA0": card.pci}) == {}
    assert match_gpus([Device("CUDA0", card.name, 81079, 80551)], [card]) == {"CUDA0": card}


def test_the_system_overrules_the_name():
    device = Device("ROCm0", "AMD Radeon Graphics", 16304, 16000)
    card, apu = machine_with(GPUS[4]), machine_with(GPUS[8])
    assert (shares_ram(device, card), set_aside_mib(device, card)) == (False, 0)
    assert (shares_ram(device, apu), set_aside_mib(device, apu)) == (True, 4096)
