"""What holds for each page in the table of pages."""

from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QComboBox, QLabel, QWidget

import tuner
from app.gui.appearance import apply_theme
from app.gui.pages import TAB_OF_PAGE, TABS
from tests.support.scenes import OFFSCREEN, RESULT, searching
from tests.support.windows import listed, open_newest_session, page_of, press, save, settle, turn_to
from tuner.events import Finished, Notice
from widgets.common.theme import DARK, LIGHT

pytestmark = OFFSCREEN
MARKUP = "<h1>big</h1>" + "x" * 400


@pytest.fixture
def window(qtbot, open_window, imagined_pc, monkeypatch):
    """A window with a model and a finished session, in which every name is long markup."""
    setup = replace(imagined_pc, model=replace(imagined_pc.model, name=MARKUP, path=MARKUP))
    monkeypatch.setattr(tuner, "open_model", lambda _: setup.model)
    result = replace(RESULT, headline=MARKUP, notes=(MARKUP,))
    save([*searching(setup), Notice(11, "warning", MARKUP), Finished(20, result)])
    window = open_window()
    window.state.model.open(MARKUP)
    open_newest_session(qtbot, window)
    return window


def visit_every_page(qtbot, window):
    for title in TAB_OF_PAGE:
        turn_to(window, title)
        settle(qtbot, window)
        yield title
    assert set(window.pages.controllers) == set(TAB_OF_PAGE)


def test_every_page_follows_the_theme_and_fits_a_small_screen(qtbot, qapp, window):
    for theme in (DARK, LIGHT):
        apply_theme(qapp, theme)
        for title in visit_every_page(qtbot, window):
            corner = window.grab().toImage().pixelColor(window.width() - 2, window.height() - 2)
            assert corner.name() == theme.window, title
            assert window.minimumSizeHint().width() <= 960, title
            assert window.minimumSizeHint().height() <= 480, title


def test_markup_stays_text_on_every_page(qtbot, window):
    tips = listed(window, Qt.ItemDataRole.ToolTipRole)
    for title in visit_every_page(qtbot, window):
        assert {label.textFormat() for label in window.findChildren(QLabel)} == {Qt.TextFormat.PlainText}, title
        tips += [widget.toolTip() for widget in window.findChildren(QWidget) if "big" in widget.toolTip()]
    assert len(tips) > len(TAB_OF_PAGE)
    assert all("<h1>big</h1>" in QTextDocumentFragment.fromHtml(tip).toPlainText() for tip in tips)


def test_every_control_on_every_page_has_a_name(qtbot, window):
    def is_control(widget):
        is_popup = isinstance(widget, QAbstractItemView) and isinstance(widget.window().parent(), QComboBox)
        return widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not is_popup and not widget.focusProxy()

    def name_of(control):
        return control.accessibleName() or (isinstance(control, QAbstractButton) and control.text())

    list(visit_every_page(qtbot, window))
    controls = [widget for widget in window.findChildren(QWidget) if is_control(widget)]
    assert len(controls) > 100
    assert [control for control in controls if not name_of(control)] == []


def test_the_keyboard_reaches_every_page(window):
    for number, tab in enumerate(TABS, 1):
        press(window, f"Ctrl+{number}")
        for title in tab.pages:
            assert page_of(window, title).isVisible()
            if len(tab.pages) > 1:
                QTest.keyClick(window.pages.workspace.page_tabs[tab.title], Qt.Key.Key_Right)
    press(window, "Ctrl+F")
    assert window.session_list.search.hasFocus()


def test_a_pages_shortcuts_are_off_while_it_is_out_of_sight(qtbot, window):
    for title in visit_every_page(qtbot, window):
        others = [controller for name, controller in window.pages.controllers.items() if name != title]
        assert not any(action.isEnabled() for controller in others for action in controller.page_actions)
