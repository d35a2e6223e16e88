"""The Micro-batch page: what a larger one costs and gains, and the handoff that offers both."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from tuner.features.ubatch import wording
from tuner.features.ubatch.chain import Link, UbatchChain
from tuner.records.trials import Phase
from widgets.common.estimates import predicted_text
from widgets.common.layout import STRETCH, Card, Label, Messages, Paragraph, column, holding, plain_tip, row, scrolling
from widgets.common.run_bar import TextTable
from widgets.pages.ubatch_handoff import HandoffCard
from widgets.plots.marks import BLUE, MEASURED, MEASURED_ELSEWHERE, NO_ROOM, ORANGE, PREDICTED, Legend, Mark
from widgets.plots.plot import Plot, Spot

_BUFFER = Mark("Compute buffer; above it, the layers with weights in RAM", "s", 11, ORANGE)
_HEADROOM = 1.18


class UbatchPage(QWidget):
    shown = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._chain: UbatchChain | None = None
        self.absence, self.headline, self._details = Paragraph(role="muted"), Paragraph(role="title"), Messages()
        self._subject, self._legend, self.handoff = Paragraph(role="small"), Legend(), HandoffCard()
        self.table = TextTable("Each micro-batch")
        self.plots = {
            "1. The buffer grows": Plot(self._draw_buffers),
            "2. Prompt speed": Plot(lambda: self._draw_speeds("pp")),
            "3. Generation speed": Plot(lambda: self._draw_speeds("tg")),
        }
        self._buffers, pp, tg = self.plots.values()
        self._speeds: dict[Phase, Plot] = {"pp": pp, "tg": tg}
        panels = [holding(column(Label(title, "strong"), plot, gap=2)) for title, plot in self.plots.items()]
        for panel, (title, plot) in zip(panels, self.plots.items(), strict=True):
            panel.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)  # all get the same share
            panel.setFixedHeight(180)
            plot.setAccessibleName(f"Graph: {title}, against the micro-batch")
            plot.setAccessibleDescription("The figures are in the table below.")
        chain = Card("", self.headline, self._details, row(*panels), self._legend, self.table, self._subject)
        self._answer = holding(column(chain, self.handoff))
        self._waiting = Card("Why does a larger micro-batch slow generation, and can I have both?", self.absence)
        self.setLayout(column(scrolling(column(self._waiting, self._answer, STRETCH))))
        self._answer.hide()

    def showEvent(self, event: QShowEvent) -> None:
        self.shown.emit()

    def show_absence(self, why: str) -> None:
        self.absence.set_message(why)
        self._answer.hide()
        self._waiting.show()

    def show_chain(self, chain: UbatchChain, session_name: str) -> None:
        self._chain = chain
        headline, *details = wording.answer(chain)
        self.headline.set_message(headline)
        self._details.show_messages([(" ".join(details), "")])
        self.table.show_rows(wording.HEADINGS, wording.table(chain))
        self._subject.set_message(f"From the session {session_name}. {wording.LEGEND}")
        marks = [_mark(link) for link in chain.links if link.measured and link.fits]
        self._legend.show_marks([_BUFFER, PREDICTED, *marks, *(NO_ROOM for link in chain.links if not link.fits)])
        self._waiting.hide()
        self._answer.show()
        for plot in self.plots.values():
            plot.redraw()

    def _frame(self, plot: Plot, links: tuple[Link, ...], title: str, top: float) -> None:
        labels = [f"{link.ubatch // 1024}k" if link.ubatch % 1024 == 0 else str(link.ubatch) for link in links]
        plot.show_axis("bottom", "-ub (tokens)", -0.5, len(links) - 0.5, labels)
        plot.show_axis("left", title, 0, _HEADROOM * top or 1)
        for index, link in enumerate(links):
            if not link.fits:
                plot.add_box((index - 0.5, index + 0.5), (0, _HEADROOM * top), NO_ROOM.brush())

    def _draw_buffers(self) -> None:
        if self._chain:
            links = self._chain.links
            self._frame(self._buffers, links, "MiB", max(link.buffer_mib for link in links))
            for index, link in enumerate(links):
                tip = plain_tip(f"{link.buffer_mib:,.0f} MiB ({link.buffer_basis}) with {link.config.describe()}")
                self._buffers.add_box((index - 0.3, index + 0.3), (0, link.buffer_mib), _BUFFER.brush(), tip)
                if link.fits:
                    self._buffers.add_text(index, link.buffer_mib, str(link.cpu_layers), (0, -8))

    def _draw_speeds(self, phase: Phase) -> None:
        if not self._chain:
            return
        plot, fitting = self._speeds[phase], [(i, link) for i, link in enumerate(self._chain.links) if link.fits]
        spots = []
        for index, link in fitting:
            speed = getattr(link, phase)
            plot.add_box((index - 0.1, index + 0.1), (speed.low, speed.high), pg.mkBrush(f"{BLUE}38"))
            tip = plain_tip(f"Predicted for {link.config.describe()}: {predicted_text(phase, speed)}")
            spots.append(Spot(index, speed.value, PREDICTED, tip))
        plot.add_predicted_line([spot.x for spot in spots], [spot.y for spot in spots])
        spots += [
            Spot(index, getattr(seen, phase), _mark(link), plain_tip(f"Trial {seen.trial}: {seen.config.describe()}"))
            for index, link in fitting
            if (seen := link.measured)
        ]
        plot.add_spots(spots)
        self._frame(plot, self._chain.links, "tokens/s", max((spot.y for spot in spots), default=0))


def _mark(link: Link) -> Mark:
    return MEASURED if link.measured and link.measured.config == link.config else MEASURED_ELSEWHERE
