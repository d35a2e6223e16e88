"""All of a session's plots on one sheet, drawn out of sight."""

from PySide6.QtCore import QBuffer, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QWidget

from tuner.features.explore.records import Exploration
from tuner.sessions.session import Session
from widgets.common.layout import Card, Line, Paragraph, column, holding
from widgets.plots.curves import CurvesView
from widgets.plots.fit_map import FitMapView
from widgets.plots.front import FrontView
from widgets.plots.timeline import Timeline

_WIDTH, _SCALE = 1000, 2
_LAYOUT_PASSES = 3  # for a graph to get its size, and then its axes theirs


def plots_png(session: Session, exploration: Exploration | None) -> bytes:
    timeline, front, curves, fit_map = Timeline(), FrontView(with_controls=False), CurvesView(), FitMapView()
    heights: dict[QWidget, int] = {Card("The run, trial by trial", timeline): 440}
    if exploration:
        front.show_exploration(exploration)
        curves.show_curves(exploration.curves)
        fit_map.show_map(exploration.fit_map, exploration.has_gpu)
        wanted = ((front, 480, True), (curves, 620, exploration.curves), (fit_map, 480, exploration.fit_map))
        heights |= {view: height for view, height, has_content in wanted if has_content}
    for view, height in heights.items():
        view.setFixedHeight(height)
    about = [
        session.result.headline if session.result else "An unfinished run.",
        f"For {session.setup.workload.describe()}.",
    ]
    layout = column(Line(session.setup.model.name, "title"), Paragraph(" ".join(about), "muted"), *heights, gap=10)
    layout.setContentsMargins(16, 12, 16, 16)
    sheet = holding(layout)
    sheet.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
    sheet.setAttribute(Qt.WidgetAttribute.WA_QuitOnClose, False)
    sheet.setFixedSize(_WIDTH, layout.totalHeightForWidth(_WIDTH))
    sheet.show()
    timeline.show_session(session, live=False)
    for _ in range(_LAYOUT_PASSES + len(exploration.curves if exploration else ())):  # curves come one at a turn
        QApplication.processEvents()
    image, file = QImage(sheet.size() * _SCALE, QImage.Format.Format_RGB32), QBuffer()
    image.setDevicePixelRatio(_SCALE)
    sheet.render(image)
    image.save(file, "PNG")  # type: ignore[call-overload]
    sheet.close()
    sheet.deleteLater()
    return bytes(file.data().data())
