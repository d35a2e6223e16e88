"""Whether one session's measurements hold for another, or for this machine as it is now."""

import contextlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import JobError
from tuner.llamacpp.matching import match_gpus
from tuner.llamacpp.placement import is_remote
from tuner.llamacpp.variables import selects_devices
from tuner.models.model import Model
from tuner.records.setup import Setup, Survey
from tuner.records.trials import Trial
from tuner.sessions.session import Session
from tuner.sessions.store import Store

_EARLIER_SESSIONS = 2


def _surroundings(found: Setup | Survey) -> dict[str, object]:
    machine, engine = found.machine, found.engine
    used = match_gpus(engine.devices, machine.gpus).values()
    return {
        "machine": (machine.system, machine.cpu, [(gpu.name, gpu.total_mib) for gpu in used]),
        "GPU driver": machine.driver,
        "llama.cpp build": (
            engine.kind,
            engine.version,
            engine.dialect.program if engine.kind == "server" else None,
            [(device.name, device.description) for device in engine.devices if not is_remote(device)],
        ),
    }


def _other_surroundings(one: Setup, other: Setup | Survey) -> list[str]:
    theirs = _surroundings(other)
    return [name for name, value in _surroundings(one).items() if value != theirs[name]]


def differences(one: Setup, other: Setup) -> list[str]:
    files = {(model.path, model.file_bytes, model.modified_ns) for model in (one.model, other.model)}
    remote = {tuple((d.name, d.description) for d in setup.engine.devices if is_remote(d)) for setup in (one, other)}
    changed = ["model file"] if len(files) > 1 else []
    changed += _other_surroundings(one, other)
    if len(remote) > 1:
        changed.append("RPC devices")
    if one.config_flags is not None and other.config_flags is not None:  # older sessions recorded neither
        changed += _other_unseen_settings(one, other)
    return changed


def _other_unseen_settings(one: Setup, other: Setup) -> list[str]:
    """Those of config.ini and of the variables."""
    ours, theirs = one.fixed.environment, other.fixed.environment
    names = [name for name in sorted(ours | theirs) if ours.get(name, "") != theirs.get(name, "")]
    changed = [f"variable {name}" for name in names]
    if (one.config_flags or ()) != (other.config_flags or ()):
        changed.append("config.ini of llama.cpp")
    return changed


def model_change(model: Model) -> str | None:
    """What became of its files since they were read, to follow the words "the model file"."""
    start, _, end = model.path.rpartition("-00001-of-")
    paths = [model.path, *(f"{start}-{number:05}-of-{end}" for number in range(2, model.shards + 1))]
    try:
        stats = [Path(path).stat() for path in paths]
    except (OSError, ValueError):
        return "is missing"
    now = sum(stat.st_size for stat in stats), max(stat.st_mtime_ns for stat in stats)
    return None if now == (model.file_bytes, model.modified_ns) else "has changed"


def changes_since(session: Session, survey: Survey | None) -> list[str]:
    """A sentence for each. It starts nothing; without a survey, only the model file is looked at."""
    setup = session.setup
    others = _other_surroundings(setup, _with_its_variables(survey, setup)) if survey else []
    changes = [f"Tuned with another {name}." for name in others]
    # Merely looking at a share would make Windows log in to a host that the file's author chose.
    on_a_share = session.imported and setup.model.path.replace("\\", "/").startswith(("//", "/??/"))
    if not on_a_share and (change := model_change(setup.model)):
        changes.append(f"The model file {change}.")
    return changes


def _with_its_variables(survey: Survey, setup: Setup) -> Survey:
    """A survey runs without the session's variables, so it may list GPUs that they hide."""
    own, found = (Counter(d.description for d in side.engine.devices if not is_remote(d)) for side in (setup, survey))
    if own <= found and selects_devices(setup.fixed.environment):
        return replace(survey, engine=replace(survey.engine, devices=setup.engine.devices))
    return survey


def named_server(setup: Setup) -> str | None:
    """The llama-server that going on with a session starts. None stands for whichever is found, if any."""
    return setup.engine.dialect.program if setup.engine.kind == "server" or setup.options.server else None


def earlier_trials(store: Store, setup: Setup, own_id: str = "") -> list[list[Trial]]:
    """Of the latest sessions that were run here and differ from this one at most in their requests and their goal."""

    def conditions(setup: Setup) -> tuple[object, ...]:
        return replace(setup.workload, requests=()), setup.fixed.kept

    found: list[list[Trial]] = []
    for entry in store.entries():
        is_own = entry.model == setup.model.path and not entry.imported
        if is_own and entry.trials and entry.id != own_id and len(found) < _EARLIER_SESSIONS:
            with contextlib.suppress(JobError):  # a damaged session is no reason not to tune
                session = store.load(entry.id, telemetry=False)
                changed = differences(session.setup, setup) or _other_unseen_settings(session.setup, setup)
                if not changed and conditions(session.setup) == conditions(setup):
                    found.append(session.trials)
    return found


def warm_start_of(session: Session) -> list[list[Trial]]:
    """A session that began from others' trials may have too few of its own to predict from."""
    began_warm = session.setup.options.use_earlier_sessions and not session.imported
    return earlier_trials(Store(), session.setup, session.id) if began_warm else []
