"""What the trials say about the settings that were not chosen."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from tuner.features.explore.records import Exploration
from widgets.common.layout import Paragraph, column, holding, tab_bar
from widgets.plots.curves import CurvesView
from widgets.plots.fit_map import FitMapView
from widgets.plots.front import FrontView

_EMPTY = (
    "Nothing to explore yet.\nOnce a trial has run well, this page shows what other settings would give, "
    "and lets you choose one."
)


class ExplorePage(QWidget):
    prove_requested = Signal(object)  # a Config

    def __init__(self) -> None:
        super().__init__()
        self.front, self.curves, self.fit_map = FrontView(), CurvesView(), FitMapView()
        self.tabs, views = tab_bar(("Trade-off", "Knob by knob", "Memory map")), QStackedWidget()
        self.tabs.setAccessibleName("Plot")
        self.tabs.currentChanged.connect(views.setCurrentIndex)
        for view in (self.front, self.curves, self.fit_map):
            views.addWidget(view)
        self.front.choice.prove_requested.connect(self.prove_requested)
        self._content, self._empty = holding(column(self.tabs, views, gap=8)), Paragraph(_EMPTY, "muted")
        self._empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._shown: Exploration | None = None
        self._content.hide()
        self.setLayout(column(self._content, self._empty))

    def show_exploration(self, exploration: Exploration | None) -> None:
        if exploration and exploration != self._shown:  # the same again would lose the slider's place
            self.front.show_exploration(exploration)
            self.curves.show_curves(exploration.curves)
            self.fit_map.show_map(exploration.fit_map, exploration.has_gpu)
        self._shown = exploration
        self._content.setVisible(exploration is not None)
        self._empty.setVisible(exploration is None)

    def forbid_proving(self, reason: str) -> None:
        """`reason` is shown beside the disabled button. An empty one allows proving again."""
        self.front.choice.forbid_proving(reason)
