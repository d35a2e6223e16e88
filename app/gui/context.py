"""What every controller is given, and the base class of those that work a page."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from app.gui.actions import Actions
from app.gui.state.app_state import AppState
from app.gui.workers import Bridge


@dataclass(frozen=True)
class Context:
    state: AppState
    bridge: Bridge
    actions: Actions


class PageController(QObject):
    """Makes one page, keeps it in step with the state, and turns what the user does on it into changes of state.

    Each subclass is made from a Context alone.
    """

    def __init__(self, context: Context, widget: QWidget, page_actions: Sequence[QAction] = ()) -> None:
        """`widget` goes into the window. `page_actions` are disabled whenever the page goes out of sight."""
        super().__init__(widget)
        self.widget = widget
        self.page_actions = page_actions
        self._state = context.state
        self._bridge = context.bridge
        self._actions = context.actions

    def refresh(self) -> None:
        """Bring the page up to date. This is called when it comes in sight, and then at each change of state.

        Nothing is called for a page that is out of sight, so such a page costs a run no time.
        """
