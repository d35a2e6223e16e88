"""Finds the saved sessions that say something about speeds on this machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.core.errors import JobError
from tuner.features.plan.scenario import Scenario
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import last_values
from tuner.records.setup import Setup, Survey
from tuner.records.trials import Trial
from tuner.search.spills import gpus_that_may_spill_unseen
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from tuner.tuning.replaying import replay

_MOST_SESSIONS_READ = 12
_MOST_SESSIONS_USED = 3
_UNMODELLED = ("--no-kv-offload", "--no-cont-batching", "--no-op-offload", "--moe-cache-mib", "--model-draft")


@dataclass(frozen=True)
class Source:
    """A saved session to calibrate the predictions with."""

    session: Session
    trials: tuple[Trial, ...]  # without those that spilled from VRAM into RAM
    same_model: bool


def unmodelled_flags(setup: Setup) -> set[str]:
    """Returns the flags, as written, that change the speed in ways that the speed model does not know."""
    in_effect = last_values(kept_options(setup))
    flags = set()
    for flag, *_ in kept_options(setup):
        name = name_of(flag)
        if name in in_effect and (name in _UNMODELLED or flag.startswith("--spec-")):
            flags.add(flag)
    split_mode = in_effect.get("--split-mode")
    if split_mode in ("row", "tensor"):
        flags.add(f"-sm {split_mode}")
    return flags


def find_sources(scenario: Scenario, store: Store) -> list[Source]:
    """Returns the most telling sessions first: those of this model, then with about as many users, then the newest."""
    setup = scenario.setup
    sessions = [session for session in _recent_sessions(store, setup.model.path) if _is_relevant(session, scenario)]

    def remoteness(session: Session) -> tuple[bool, float]:
        users_ratio = session.setup.workload.users / setup.workload.users
        return not _same_model(session.setup, setup), max(users_ratio, 1 / users_ratio)

    return [
        Source(session, tuple(_trials_without_spills(session)), _same_model(session.setup, setup))
        for session in sorted(sessions, key=remoteness)[:_MOST_SESSIONS_USED]
    ]


def _recent_sessions(store: Store, model_path: str) -> Iterator[Session]:
    """Yields the newest sessions, those of this model first. A plan does without any that cannot be read."""
    try:
        entries = [entry for entry in store.entries() if entry.trials and not entry.imported]
    except JobError:
        return
    entries.sort(key=lambda entry: entry.model != model_path)
    for entry in entries[:_MOST_SESSIONS_READ]:
        try:
            yield store.load(entry.id, telemetry=False)
        except JobError:
            continue


def _is_relevant(session: Session, scenario: Scenario) -> bool:
    # A newer driver or build is no reason to leave a session out: it changes speeds far less than guessing would.
    then, now = session.setup.machine, scenario.real.machine
    ran_here = then.system == now.system and then.cpu == now.cpu and same_devices(session.setup, scenario.real)
    has_same_flags = unmodelled_flags(session.setup) == unmodelled_flags(scenario.setup)
    return ran_here and has_same_flags and any(trial.timings for trial in session.trials)


def same_devices(setup: Setup, survey: Survey) -> bool:
    """Returns whether both have the same devices, whatever memory was free on them."""

    def identities(source: Setup | Survey) -> set[tuple[str, str, float]]:
        return {(device.name, device.description, device.total_mib) for device in source.engine.devices}

    return identities(setup) == identities(survey)


def _same_model(one: Setup, other: Setup) -> bool:
    return one.model.layers == other.model.layers and one.model.architecture == other.model.architecture


def _trials_without_spills(session: Session) -> Sequence[Trial]:
    if not gpus_that_may_spill_unseen(session.setup):
        return session.trials
    memory = replay(session, ()).memory
    return [trial for trial in session.trials if not memory.spills(trial.effective)]
