"""Constructed /sys and /proc trees, in the kernel's documented formats."""

import sys

import pytest

MIB = 1 << 20
AMD_IDS = "1.0.0\n744C,\tC8,\tAMD Radeon RX 7900 XTX\n744C,\tCC,\tAMD Radeon RX 7900 XT\n"
PCI_IDS = (
    "1002  AMD\n\t56a0  Other [Wrong]\n8086  Intel Corporation\n\t4680  AlderLake-S GT1 [UHD Graphics 770]\n"
    "\t56a0  DG2 [Arc A770]\n\t\t8086 1020  Limited Edition\n9004  Adaptec\n\te20b  Other [Wrong]\n"
)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def add_gpu(root, pci, files):
    if sys.platform == "win32":
        pytest.skip("a PCI address has colons, which Windows forbids in a folder's name")
    device, drm = root / "sys/devices/pci0000:00" / pci, root / "sys/class/drm"
    write(device, files)
    write(root, {"usr/share/libdrm/amdgpu.ids": AMD_IDS, "usr/share/misc/pci.ids": PCI_IDS})
    number = len(list(drm.glob("renderD*")))
    for node in (f"card{number}", f"renderD{128 + number}"):
        (drm / node).mkdir(parents=True)
        (drm / node / "device").symlink_to(device)
    return device


def add_amd_card(root, pci="0000:03:00.0", used=900, total=20464):
    memory = {"vram_total": total, "vram_used": used, "gtt_total": 16000, "gtt_used": 700}
    files = {f"mem_info_{name}": mib * MIB for name, mib in memory.items()}
    ids = {"vendor": "0x1002", "device": "0x744c", "revision": "0xcc", "hwmon/hwmon2/in0_label": "vddgfx"}
    return add_gpu(root, pci, files | ids)


def add_amd_apu(root, pci="0000:c5:00.0", set_aside=512):
    device = add_amd_card(root, pci, used=set_aside - 12, total=set_aside)
    write(device, {"device": "0x15bf", "hwmon/hwmon2/in1_label": "vddnb"})
    return device


def add_intel(root, pci, device_id):
    return add_gpu(root, pci, {"vendor": "0x8086", "device": device_id})


def add_client(root, pid, descriptor, pci, client, sizes):
    lines = ["pos:\t0", "drm-driver:\txe", f"drm-client-id:\t{client}", f"drm-pdev:\t{pci}", "drm-total-cycles-rcs:\t9"]
    lines += [f"drm-{key}:\t{size}" for key, size in sizes.items()]
    write(root, {f"proc/{pid}/fdinfo/{descriptor}": "\n".join(lines)})
    (root / f"proc/{pid}/fd").mkdir(exist_ok=True)
    (root / f"proc/{pid}/fd/{descriptor}").symlink_to("/dev/dri/renderD128")
