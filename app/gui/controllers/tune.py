"""The controller of the Tune page."""

from app.gui.context import Context, PageController
from widgets.common.controls import bind_button
from widgets.common.layout import squeezable
from widgets.pages.tune import TunePage


class RunController(PageController):
    def __init__(self, context: Context) -> None:
        self.page = TunePage()
        actions = context.actions
        super().__init__(context, squeezable(self.page), [actions.pause, actions.stop_tuning])
        bind_button(self.page.pause_button, actions.pause)
        bind_button(self.page.stop_button, actions.stop_tuning)
        actions.pause.triggered.connect(self._toggle_pause)
        actions.stop_tuning.triggered.connect(self._state.tuning.stop)
        self._state.sessions.progressed.connect(self.page.redraw_soon)

    def refresh(self) -> None:
        sessions = self._state.sessions.value
        steering = self._state.tuning.value
        if sessions.shown:
            self.page.show_session(sessions.shown, sessions.is_live)
        self.page.show_paused(steering.is_paused)
        can_steer = sessions.is_live and not steering.is_stopping
        self._actions.pause.setEnabled(can_steer)
        self._actions.stop_tuning.setEnabled(can_steer)

    def _toggle_pause(self) -> None:
        self._state.tuning.set_paused(not self._state.tuning.value.is_paused)
