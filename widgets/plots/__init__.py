"""The plots, most of them drawn with pyqtgraph."""

# pyqtgraph uses whichever Qt binding is already imported, so ours must come before any module here imports it.
import PySide6.QtWidgets  # noqa: F401
