"""Plans for imagined PCs, with no process started."""

import functools

from tests.support import CARD
from tuner import Options, open_model
from tuner.engines.embedded import OWN_DIALECT
from tuner.features.plan.planning import plan_for
from tuner.features.plan.what_if import WhatIf
from tuner.hardware.cpu import Cpu
from tuner.hardware.machine import Machine
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Survey

model_at = functools.cache(open_model)


def pc(devices=(CARD,), ram_gib=64):
    machine = Machine("Linux", Cpu("Some CPU", 8, 0, 16), ram_gib * 1024, (ram_gib - 3) * 1024, (), None)
    return Survey(machine, EngineInfo("embedded", "", tuple(devices), OWN_DIALECT))


def ask(path, flags="", found=None, what_if=None, **choices):
    options = Options(model=str(path), fixed_flags=tuple(flags.split()), **choices)
    return plan_for(options, model_at(path), found or pc(), WhatIf(**what_if or {}), None)


def total_gib(plan, part):
    return sum(getattr(use.buffers, f"{part}_mib") for use in plan.devices.values()) / 1024


def purchase(plan, name):
    return next(each for each in plan.purchases if each.id == name)
