"""The CPU threads page: each speed against the number of threads, and what a target time needs."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from tuner.core.units import figure_text
from tuner.features.threads import wording
from tuner.features.threads.records import Scaling, ThreadScaling
from tuner.hardware.cpu import Cpu
from tuner.records.trials import Phase
from widgets.common.estimates import range_text
from widgets.common.fields import NumberField
from widgets.common.layout import STRETCH, Card, Label, Paragraph, button, column, plain_tip, row, scrolling
from widgets.common.run_bar import RunBar, labelled
from widgets.common.theme import current_theme
from widgets.plots.marks import BLUE, GREEN, HOLLOW, VERMILION, Legend, Mark, line_pen
from widgets.plots.plot import Plot, Spot

_MEASURED = Mark("Measured, with its 95% interval", "o", 8, BLUE)
_STOPS, _BEST = Mark("Stops scaling", "o", 19, VERMILION, HOLLOW), Mark("Use this", "star", 16, GREEN)
_NO_MODEL = "Open a model, and this page times it with few and with many threads, in about two minutes."
_HEADROOM = 1.3
_LABEL_SHARE = 0.045  # of the axis


class ThreadsPage(QWidget):
    open_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.prompt_tokens = NumberField("The prompt", "1000", "Tokens in the request that you have in mind.")
        self.gen_tokens = NumberField("The reply", "400", "Tokens in its reply.")
        self.target = NumberField("The target", "none", "Seconds in which it should be answered.")
        self.budget = NumberField("The time budget", "about 120", "A hard limit on the measuring, in seconds.")
        fields = {"Prompt": self.prompt_tokens, "Reply": self.gen_tokens, "Target, s": self.target}
        fields["Budget, s"] = self.budget
        self.bar = RunBar("Measure", *(labelled(title, field) for title, field in fields.items()))
        self.subject, self.open_button = Paragraph(role="muted"), button("Open a model…")
        self.error = Paragraph(role="error")  # of opening a model
        self.headline, self._advice, self._legend = Paragraph(role="title"), Paragraph(), Legend()
        self._cautions, self._source = Paragraph(role="warning"), Paragraph(role="small")
        self.panels: dict[Phase, _Panel] = {"pp": _Panel("pp"), "tg": _Panel("tg")}
        plots = row(*self.panels.values(), stretches=(1, 1))
        self._answer = Card("", self.headline, self._advice, self._legend, plots, self._cautions, self._source)
        subject = row(self.subject, self.open_button, stretches=(1,))
        form = Card("Would more CPU threads help?", subject, self.error, self.bar)
        self.setLayout(column(scrolling(column(form, self._answer, STRETCH))))
        self.open_button.clicked.connect(self.open_requested)
        for field in fields.values():
            field.returnPressed.connect(self.bar.start_button.click)
        self._legend.show_marks([_MEASURED, _STOPS, _BEST])
        self._answer.hide()

    def show_subject(self, model: str | None, cpu: Cpu | None) -> None:
        self.subject.set_message(f"{model}{f' on {cpu.describe()}' if cpu else ''}" if model else _NO_MODEL)
        self.error.set_message("")
        self.open_button.setVisible(not model)
        self.bar.setVisible(bool(model))

    def show_findings(self, found: ThreadScaling | None) -> None:
        """The words wait for the end, since later trials can change them."""
        self._answer.setVisible(bool(found))
        if found:
            self.headline.set_message(wording.headline(found) if found.is_final else "")
            self._advice.set_message(" ".join(wording.advice(found)) if found.is_final else "")
            self._cautions.set_message(" ".join(wording.cautions(found)) if found.is_final else "")
            self._source.set_message(f"Measured with {found.model} on {found.engine}.")
            for phase, panel in self.panels.items():
                panel.show_findings(found, getattr(found, phase))


class _Panel(QWidget):
    def __init__(self, phase: Phase) -> None:
        super().__init__()
        self._shown: tuple[ThreadScaling, Scaling] | None = None
        self.plot, self.words = Plot(self._draw), Paragraph()
        self.plot.setAccessibleName(f"Graph: {wording.TITLES[phase]} against threads")
        self.plot.setFixedHeight(190)
        self.setLayout(column(Label(wording.TITLES[phase], "strong"), self.plot, self.words, STRETCH, gap=4))

    def show_findings(self, found: ThreadScaling, scaling: Scaling) -> None:
        self._shown = found, scaling
        self.words.set_message(wording.phase_text(found, scaling) if found.is_final else "")
        speeds = (f"{point.threads} threads: {figure_text(point.speed.value)}" for point in scaling.points)
        self.plot.setAccessibleDescription(f"Measured tokens per second. {'; '.join(speeds)}.")
        self.plot.redraw()

    def _draw(self) -> None:
        if not self._shown:
            return
        (found, scaling), plot = self._shown, self.plot
        is_final = found.is_final
        points, landmarks = scaling.points, wording.landmarks(found.cpu)
        counts, speeds = [point.threads for point in points], [point.speed.value for point in points]
        right, top = 1.06 * max(*counts, *landmarks), _HEADROOM * max(speeds)
        plot.show_axis("bottom", "-tb (threads)" if scaling.phase == "pp" else "-t (threads)", 0, right)
        plot.show_axis("left", "tokens/s", 0, top)
        plot.view.getAxis("bottom").setTicks([_spaced([*map(int, landmarks), *counts], _LABEL_SHARE * right)])
        for index, (count, name) in enumerate(landmarks.items()):
            pen = line_pen(current_theme().faint, 1, Qt.PenStyle.DotLine)
            plot.view.addItem(pg.InfiniteLine(count, pen=pen))
            width = self.fontMetrics().horizontalAdvance(name)
            side = -1 if count > right / 4 else 1
            plot.add_text(count, top, name, (side * (width // 2 + 1), 7 + 12 * (index % 2)))
        for point in points:
            plot.add_line([point.threads] * 2, [point.speed.low, point.speed.high], BLUE, 1)
        plot.add_line(counts, speeds, BLUE)
        spots = []
        for point in points:
            speed = point.speed
            tip = plain_tip(f"{point.threads} threads: {figure_text(speed.value)} tokens/s ({range_text(speed)})")
            stops = point.threads == scaling.stops_at and scaling.likely_cause not in ("gpu", "no_limit", "unknown")
            marks = [_BEST if is_final and point.threads == scaling.best_threads else _MEASURED]
            spots += [Spot(point.threads, speed.value, mark, tip) for mark in marks + [_STOPS] * (is_final and stops)]
        plot.add_spots(spots)


def _spaced(counts: list[int], gap: float) -> list[tuple[int, str]]:
    """Earlier ones come first where labels would overlap."""
    kept: list[int] = []
    for count in counts:
        if all(abs(count - other) >= gap for other in kept):
            kept.append(count)
    return [(count, str(count)) for count in kept]
