"""Rebuilding what the search knew from a stored session, so that it can be analysed without running anything."""

from collections.abc import Sequence

from tuner.records.trials import Trial
from tuner.search.state import SearchState
from tuner.sessions.compatibility import warm_start_of
from tuner.sessions.session import Session


def replay(session: Session, earlier: Sequence[Sequence[Trial]] | None = None) -> SearchState:
    """Return the search's state after the session's trials.

    `earlier` holds the trials of other sessions. By default, they are those that this session would start from.
    """
    if earlier is None:
        earlier = warm_start_of(session)
    state = SearchState(session.setup, earlier)
    state.tell(*session.trials)
    return state
