"""The window's pages, given imported sessions with absurd values."""

import contextlib

from tests.sessions.samples import absurd_sessions
from tests.widgets.scenes import OFFSCREEN
from tuner import TunerError
from tuner.advice.attribution import attribute
from tuner.advice.exploration import explore
from widgets.workspace import Step, Workspace


@OFFSCREEN
def test_whatever_is_let_in_can_be_replayed(qtbot, tmp_path):
    workspace, shown = Workspace(), 0
    qtbot.addWidget(workspace)
    workspace.show()
    for session in absurd_sessions(tmp_path / "file", 40):
        workspace.show_session(session, False, Step.TUNE)
        with contextlib.suppress(TunerError):
            workspace.result_page.show_attribution(attribute(session))
            workspace.explore_page.show_exploration(explore(session))
        for step in (Step.TUNE, Step.RESULT, Step.EXPLORE):
            workspace.turn_to(step)
            shown += not workspace.grab().isNull()
    assert shown > 30
