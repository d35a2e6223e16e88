"""Where a model would go: a stacked bar for each device, under a verdict in words."""

from dataclasses import dataclass, replace

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetrics, QPainter, QPainterPath, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from tuner.core.units import size_text
from tuner.features.plan.records import Plan
from tuner.records.trials import HOST
from tuner.tuning.preview import DeviceUse, Preview
from widgets.common.layout import STRETCH, Card, Label, Line, Messages, column, row
from widgets.common.theme import SERIES_COLOURS, current_theme

_BAR_HEIGHT, _SWATCH, _LEGEND_LINE = 14, 9, 16


@dataclass(frozen=True)
class _Part:
    name: str
    mib: float
    colour: str = ""  # none for the theme's grey
    is_reserve: bool = False

    @property
    def text(self) -> str:
        return f"{self.name} {size_text(self.mib)}"


class MemoryCard(Card):
    def __init__(self, side_by_side: bool = False) -> None:
        verdict, bars = Messages(), row(gap=16) if side_by_side else column(gap=6)
        caveat = Label("calculated, not measured", "small")
        super().__init__("", row(Label("Will it fit?", "strong"), STRETCH, caveat), verdict, bars)
        self._verdict, self._column = verdict, bars
        self.bars: list[MemoryBar] = []

    def show_preview(self, preview: Preview) -> None:
        self._verdict.show_messages([(preview.verdict, "warning" if preview.is_tight else "info")])
        self._show_devices(preview.devices)

    def show_plan(self, plan: Plan) -> None:
        self._verdict.show_messages([(plan.verdict, "info" if plan.fits else "warning")])
        uses = plan.devices.items()
        self._show_devices(tuple(use if name == HOST else replace(use, name=name) for name, use in uses))

    def show_refusal(self, reason: str) -> None:
        self.show_absence(reason, "error")

    def show_absence(self, reason: str, role: str = "muted") -> None:
        self._verdict.show_messages([(reason, role)])
        self._show_devices(())

    def _show_devices(self, devices: tuple[DeviceUse, ...]) -> None:
        while len(self.bars) < len(devices):
            self.bars.append(MemoryBar())
            self._column.addWidget(self.bars[-1], 1, Qt.AlignmentFlag.AlignTop)
        for index, bar in enumerate(self.bars):
            bar.setVisible(index < len(devices))
            if index < len(devices):
                bar.show_use(devices[index])


class MemoryBar(QWidget):
    """The reserve is hatched and stands at the far end, so that the gap before it is what is left."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[_Part] = []
        self._whole_mib = self._total_mib = 1.0
        self._name, self._figure = Line(), Label(role="muted")
        self._column = column(row(self._name, self._figure, stretches=(1,)))
        self.setLayout(self._column)

    def show_use(self, use: DeviceUse) -> None:
        self._parts = _parts(use)
        self._total_mib = use.total_mib
        self._whole_mib = max(use.total_mib, use.others_mib + use.needed_mib + use.reserve_mib)
        self._name.set_message(use.name)
        self._figure.setText(f"≈ {size_text(use.others_mib + use.needed_mib)} of {size_text(use.total_mib)}")
        self.setAccessibleName(f"{use.name}, calculated: {', '.join(part.text for part in self._parts)}")
        self._make_room()
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._make_room()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, painter, outline = current_theme(), QPainter(self), QPainterPath()
        bar = QRectF(0, self._name.geometry().bottom() + 3, self.width(), _BAR_HEIGHT)
        outline.addRoundedRect(bar, 3, 3)
        painter.fillPath(outline, QColor(theme.border))
        painter.setFont(self._legend_font())
        painter.setPen(QColor(theme.muted))
        filled = 0.0
        for part, (x, y) in zip(self._parts, self._legend_places(), strict=True):
            pattern = Qt.BrushStyle.Dense5Pattern if part.is_reserve else Qt.BrushStyle.SolidPattern
            brush, width = QBrush(QColor(part.colour or theme.faint), pattern), bar.width() * part.mib / self._whole_mib
            left = max(filled, bar.width() - width) if part.is_reserve else filled
            painter.setClipPath(outline)
            painter.fillRect(QRectF(left, bar.top(), max(1, width - 1), _BAR_HEIGHT), brush)
            painter.setClipping(False)
            filled += width
            painter.fillRect(QRectF(x, bar.bottom() + y + 6, _SWATCH, _SWATCH), brush)
            painter.drawText(x + _SWATCH + 3, round(bar.bottom()) + y + 15, part.text)
        if self._whole_mib > self._total_mib:  # the memory ends here
            end = bar.width() * self._total_mib / self._whole_mib
            painter.fillRect(QRectF(end - 1, bar.top() - 3, 2, _BAR_HEIGHT + 6), QColor(theme.text))

    def _legend_font(self) -> QFont:
        font = self.font()
        font.setPixelSize(11)
        return font

    def _legend_places(self) -> list[tuple[int, int]]:
        places, x, y = [], 0, 0
        for part in self._parts:
            width = _SWATCH + 3 + QFontMetrics(self._legend_font()).horizontalAdvance(part.text)
            if x and x + width > self.width():
                x, y = 0, y + _LEGEND_LINE
            places.append((x, y))
            x += width + 10
        return places

    def _make_room(self) -> None:
        lowest = max((y for _, y in self._legend_places()), default=0)
        self._column.setContentsMargins(0, 0, 0, _BAR_HEIGHT + lowest + _LEGEND_LINE + 6)


def _parts(use: DeviceUse) -> list[_Part]:
    sizes = use.buffers
    parts = [
        _Part("other programs", use.others_mib),
        _Part("weights", sizes.weights_mib, SERIES_COLOURS[0]),
        _Part("cache", sizes.cache_mib, SERIES_COLOURS[1]),
        _Part("compute", sizes.compute_mib, SERIES_COLOURS[2]),
        _Part(use.companions, use.companions_mib, SERIES_COLOURS[4]),
        _Part("scratch", use.scratch_mib - use.companions_mib, SERIES_COLOURS[5]),
        _Part("host caches, at most", use.host_caches_mib, SERIES_COLOURS[3], is_reserve=True),
        _Part("reserve", use.reserve_mib, is_reserve=True),
    ]
    return [part for part in parts if part.mib >= 1]
