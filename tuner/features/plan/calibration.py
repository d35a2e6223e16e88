"""The saved sessions that say something about speeds on this machine."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.errors import JobError
from tuner.features.plan.situation import Situation
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import last_values
from tuner.records.setup import Setup, Survey
from tuner.records.trials import Trial
from tuner.search.spills import may_spill_unseen
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from tuner.tuning.replaying import replay

_MOST_READ, _MOST_USED = 12, 3
# Flags that change the speed in ways that the speed model does not know.
_UNMODELLED = ("--no-kv-offload", "--no-cont-batching", "--no-op-offload", "--moe-cache-mib", "--model-draft")


@dataclass(frozen=True)
class Source:
    session: Session
    trials: tuple[Trial, ...]  # without those that spilled
    same_model: bool


def unmodelled_flags(setup: Setup) -> set[str]:
    given = last_values(kept_options(setup))
    flags = {flag for flag, *_ in kept_options(setup) if name_of(flag) in given}
    flags = {flag for flag in flags if name_of(flag) in _UNMODELLED or flag.startswith("--spec-")}
    mode = given.get("--split-mode")
    return flags | ({f"-sm {mode}"} if mode in ("row", "tensor") else set())


def find_sources(situation: Situation, store: Store) -> list[Source]:
    """The most telling first: of this model before others, with about as many users, and then the newest."""
    setup, sources = situation.setup, []
    with contextlib.suppress(JobError):  # a plan does without a store that cannot be read
        entries = [entry for entry in store.entries() if entry.trials and not entry.imported]
        for entry in sorted(entries, key=lambda entry: entry.model != setup.model.path)[:_MOST_READ]:
            with contextlib.suppress(JobError):
                session = store.load(entry.id, telemetry=False)
                if _ran_here(session.setup, situation) and unmodelled_flags(session.setup) == unmodelled_flags(setup):
                    sources.append(session)

    def remoteness(session: Session) -> tuple[bool, float]:
        users = session.setup.workload.users / setup.workload.users
        return not _same_model(session.setup, setup), max(users, 1 / users)

    timed = (session for session in sorted(sources, key=remoteness) if any(t.timings for t in session.trials))
    return [
        Source(session, tuple(_sound_trials(session)), _same_model(session.setup, setup))
        for session in itertools.islice(timed, _MOST_USED)
    ]


def _ran_here(setup: Setup, situation: Situation) -> bool:
    """A newer driver or build changes speeds far less than knowing nothing would."""
    theirs, ours = setup.machine, situation.found.machine
    return (theirs.system, theirs.cpu) == (ours.system, ours.cpu) and same_devices(setup, situation.found)


def same_devices(setup: Setup, found: Survey) -> bool:
    theirs, ours = ({(d.name, d.description, d.total_mib) for d in each.engine.devices} for each in (setup, found))
    return theirs == ours


def _same_model(one: Setup, other: Setup) -> bool:
    return one.model.layers == other.model.layers and one.model.architecture == other.model.architecture


def _sound_trials(session: Session) -> Sequence[Trial]:
    if not may_spill_unseen(session.setup):
        return session.trials
    memory = replay(session, ()).memory
    return [trial for trial in session.trials if not memory.spills(trial.effective)]
