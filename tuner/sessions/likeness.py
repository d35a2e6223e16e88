"""Whether one session's measurements hold for another."""

import contextlib

from tuner.errors import JobError
from tuner.records import Trial
from tuner.sessions.store import Store
from tuner.setup import Setup

_EARLIER_SESSIONS = 2


def _identity(setup: Setup) -> dict[str, object]:
    model, machine, engine = setup.model, setup.machine, setup.engine
    return {
        "model file": (model.path, model.file_bytes, model.modified_ns),
        "machine": (machine.system, machine.cpu, [(gpu.name, gpu.total_mib) for gpu in machine.gpus]),
        "GPU driver": machine.driver,
        "llama.cpp build": (
            engine.kind,
            engine.version,
            engine.dialect.program if engine.kind == "server" else None,
            [(device.name, device.description) for device in engine.devices],
        ),
    }


def differences(one: Setup, other: Setup) -> list[str]:
    theirs = _identity(other)
    return [name for name, value in _identity(one).items() if value != theirs[name]]


def earlier_trials(store: Store, setup: Setup, own_id: str = "") -> list[list[Trial]]:
    """Of the latest sessions that differ from this one at most in their requests and their goal."""

    def conditions(setup: Setup) -> tuple[object, ...]:
        return setup.workload.ctx, setup.workload.users, setup.fixed.kept

    found: list[list[Trial]] = []
    for entry in store.entries():
        if entry.model == setup.model.path and entry.trials and entry.id != own_id and len(found) < _EARLIER_SESSIONS:
            with contextlib.suppress(JobError):  # a damaged session is no reason not to tune
                session = store.load(entry.id, telemetry=False)
                if not differences(session.setup, setup) and conditions(session.setup) == conditions(setup):
                    found.append(session.trials)
    return found
