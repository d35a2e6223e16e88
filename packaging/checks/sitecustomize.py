"""Steps round three things that Wine 8 lacks. The check puts this into the installed copy; no installer carries it."""

import _winapi
import sys

sys.modules["_wmi"] = None  # type: ignore[assignment]
vars(_winapi).pop("CopyFile2")  # shutil then copies files by itself


def before_the_window(event: str, arguments: tuple[object, ...]) -> None:
    if event == "import" and arguments[0] == "app.gui.appearance":
        from PySide6.QtWidgets import QApplication

        QApplication.setDesktopSettingsAware(False)


sys.addaudithook(before_the_window)
