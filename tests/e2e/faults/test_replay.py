"""The window's pages, given imported sessions with absurd values."""

import contextlib

from tests.support.scenes import OFFSCREEN
from tests.support.stored_sessions import absurd_sessions
from tuner import TunerError, attribute, explore
from widgets.pages.explore import ExplorePage
from widgets.pages.result import ResultPage
from widgets.pages.tune import TunePage


@OFFSCREEN
def test_whatever_is_let_in_can_be_replayed(qtbot, tmp_path):
    pages = tune_page, result_page, explore_page = TunePage(), ResultPage(), ExplorePage()
    for page in pages:
        qtbot.addWidget(page)
        page.show()
    shown = 0
    for session in absurd_sessions(tmp_path / "file", 40):
        tune_page.show_session(session, live=False)
        if session.argv:
            result_page.show_session(session)
        with contextlib.suppress(TunerError):
            result_page.show_attribution(attribute(session))
            explore_page.show_exploration(explore(session))
        shown += sum(not page.grab().isNull() for page in pages)
    assert shown > 30
