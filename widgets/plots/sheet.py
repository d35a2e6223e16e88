"""All of a session's plots on one sheet, which is drawn out of sight and saved as a picture."""

from PySide6.QtCore import QBuffer, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QWidget

from tuner.features.explore.records import Exploration
from tuner.sessions.session import Session
from widgets.common.layout import column, container
from widgets.common.text import Card, Line, Paragraph
from widgets.plots.curves import CurvesView
from widgets.plots.fit_map import FitMapView
from widgets.plots.front import FrontView
from widgets.plots.timeline import Timeline

_WIDTH = 1000
_SCALE = 2
_LAYOUT_PASSES = 3  # A graph gets its size in one pass of the event loop, and its axes get theirs in the next.


def plots_png(session: Session, exploration: Exploration | None) -> bytes:
    """Return a PNG file of the timeline, and of the Explore page's plots if there is an exploration."""
    timeline = Timeline()
    views: list[QWidget] = [_with_height(Card("The run, trial by trial", timeline), 440)]
    passes = _LAYOUT_PASSES
    if exploration:
        views += _exploration_views(exploration)
        passes += len(exploration.curves)  # Each pass draws one of the curves.
    headline = session.result.headline if session.result else "An unfinished run."
    summary = Paragraph(f"{headline} For {session.setup.workload.describe()}.", "muted")
    layout = column(Line(session.setup.model.name, "title"), summary, *views, gap=10)
    layout.setContentsMargins(16, 12, 16, 16)

    sheet = container(layout)
    sheet.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
    sheet.setAttribute(Qt.WidgetAttribute.WA_QuitOnClose, False)
    sheet.setFixedSize(_WIDTH, layout.totalHeightForWidth(_WIDTH))
    sheet.show()
    timeline.show_session(session, live=False)
    for _ in range(passes):
        QApplication.processEvents()
    png = _render_png(sheet)
    sheet.close()
    sheet.deleteLater()
    return png


def _exploration_views(exploration: Exploration) -> list[QWidget]:
    front = FrontView(with_slider=False)
    front.show_exploration(exploration)
    views = [_with_height(front, 480)]
    if exploration.curves:
        curves = CurvesView()
        curves.show_curves(exploration.curves)
        views.append(_with_height(curves, 620))
    if exploration.fit_map:
        fit_map = FitMapView()
        fit_map.show_map(exploration.fit_map, exploration.has_gpu)
        views.append(_with_height(fit_map, 480))
    return views


def _with_height(view: QWidget, height: int) -> QWidget:
    view.setFixedHeight(height)
    return view


def _render_png(widget: QWidget) -> bytes:
    image = QImage(widget.size() * _SCALE, QImage.Format.Format_RGB32)
    image.setDevicePixelRatio(_SCALE)
    widget.render(image)
    file = QBuffer()
    image.save(file, "PNG")  # type: ignore[call-overload]
    return bytes(file.data().data())
