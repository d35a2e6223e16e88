"""What the user's -sm and -mg do to the devices."""

from tuner.core.errors import InputError
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.placement import devices_of
from tuner.records.engine_info import Device
from tuner.records.setup import Setup


def split_mode(setup: Setup) -> str:
    """Returns the value of -sm."""
    return last_values(kept_options(setup)).get("--split-mode", "layer")


def usable_devices(setup: Setup) -> tuple[Device, ...]:
    """Returns the devices that can hold a part of the model. With -sm none, that is only the one that -mg names."""
    if split_mode(setup) != "none":
        return setup.engine.devices
    main_gpu = _main_gpu(setup)
    if main_gpu < 0:
        return ()
    return tuple(devices_of(setup.engine.devices, setup.fixed.pinned)[main_gpu : main_gpu + 1])


def check_split_mode(setup: Setup) -> list[str]:
    """Returns the warnings on -sm. Raises InputError if -mg names no device."""
    mode = split_mode(setup)
    count = len(devices_of(setup.engine.devices, setup.fixed.pinned))
    if mode == "none" and 0 < count <= _main_gpu(setup):
        raise InputError(f"-mg names a GPU that is not here. Give a number from 0 to {count - 1}.")
    if mode == "tensor" and count:
        return [
            "With -sm tensor, llama.cpp makes no dry run and --fit does nothing. Memory is calculated as if whole "
            "layers were shared out, so a trial may run out of it."
        ]
    return []


def _main_gpu(setup: Setup) -> int:
    try:
        return int(last_values(kept_options(setup)).get("--main-gpu", "0"))
    except ValueError:  # llama-server will say what is wrong with it
        return 0
