"""The window's pages, given imported sessions with absurd values."""

import contextlib

from tests.support.scenes import OFFSCREEN
from tests.support.stored_sessions import absurd_sessions
from tuner import TunerError
from tuner.features.explore.exploration import explore
from tuner.tuning.attribution import attribute
from widgets.pages.workspace import Step, Workspace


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
