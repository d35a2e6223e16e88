"""A page for each of some questions. They are made when first seen, so that they do not delay the window."""

from collections.abc import Callable, Mapping

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from widgets.common.layout import STRETCH, column, row, tab_bar


class QuestionTabs(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._makers: Mapping[str, Callable[[], QWidget]] = {}
        self._made: dict[str, QWidget] = {}
        self._titles, self._pages = tab_bar(()), QStackedWidget()
        self._titles.setAccessibleName("Questions")
        self._titles.currentChanged.connect(self._turn_page)
        self.setLayout(column(row(self._titles, STRETCH), self._pages, gap=8, stretches=(0, 1)))

    def offer(self, makers_by_title: Mapping[str, Callable[[], QWidget]]) -> None:
        self._makers = makers_by_title
        for title in makers_by_title:
            self._titles.addTab(title)

    def turn_to(self, title: str) -> QWidget:
        if title not in self._made:
            self._made[title] = self._makers[title]()
            self._pages.addWidget(self._made[title])
        self._titles.setCurrentIndex(list(self._makers).index(title))
        self._pages.setCurrentWidget(self._made[title])
        return self._made[title]

    def showEvent(self, event: QShowEvent) -> None:
        self._turn_page()

    def _turn_page(self) -> None:
        if self.isVisible():
            self.turn_to(list(self._makers)[self._titles.currentIndex()])
