"""What the window remembers between starts. Losing it costs nothing, so a file that cannot be used is ignored."""

from PySide6.QtCore import QByteArray, QSettings

from tuner.core.paths import data_dir

_MOST_RECENT_MODELS = 8


class Preferences:
    def __init__(self) -> None:
        self._file = QSettings(str(data_dir() / "window.ini"), QSettings.Format.IniFormat)

    def geometry(self) -> QByteArray:
        saved = self._file.value("geometry")
        return saved if isinstance(saved, QByteArray) else QByteArray()

    def server(self) -> str:
        saved = self._file.value("server")
        return saved if isinstance(saved, str) else ""

    def recent_models(self) -> list[str]:
        """Return the paths of the models that were opened last, the newest first."""
        saved = self._file.value("recent_models")
        if isinstance(saved, list):
            return [str(path) for path in saved]
        if isinstance(saved, str):  # An INI file cannot tell a list of one from its item.
            return [saved]
        return []

    def remember_geometry(self, geometry: QByteArray) -> None:
        self._save("geometry", geometry)

    def remember_server(self, path: str) -> None:
        self._save("server", path)

    def remember_model(self, path: str) -> None:
        others = [other for other in self.recent_models() if other != path]
        self._save("recent_models", [path, *others][:_MOST_RECENT_MODELS])

    def _save(self, key: str, value: object) -> None:
        if value != self._file.value(key, ""):
            self._file.setValue(key, value)
            self._file.sync()
