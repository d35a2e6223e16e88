"""The controller of the Explore page."""

import tuner
from app.gui.context import Context, PageController
from app.gui.starting import prove_config
from tuner.core.knobs import Config
from tuner.sessions.session import Session
from widgets.common.layout import squeezable
from widgets.pages.explore import ExplorePage


class ExploreController(PageController):
    def __init__(self, context: Context) -> None:
        self.page = ExplorePage()
        super().__init__(context, squeezable(self.page))
        self._session: Session | None = None
        self.page.prove_requested.connect(self._prove)

    def refresh(self) -> None:
        self.page.show_obstacle_to_proving(self._state.obstacle_to_continuing())
        session = self._state.sessions.value.shown
        if session is None or session is self._session:
            return
        self._session = session
        self.page.show_placeholder("Working out what other settings would give…")
        self._state.jobs.analyse(
            "explore",
            lambda _: tuner.explore(session),
            self.page.show_exploration,
            self._fail,
            self.page.show_placeholder,
        )

    def _fail(self, message: str) -> None:
        self.page.show_exploration(None)
        self._state.navigation.set_error(message)

    def _prove(self, config: Config) -> None:
        if self._session:
            prove_config(self._state, self.page, self._session.id, config)
