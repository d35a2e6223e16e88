"""Run by a bundle's Python: fails if trimming has taken something that the app needs, or a dependency is missing."""

import importlib
import pkgutil
import sys

import gguf_tuner_app
import httpx
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

import tuner
from tuner.core.text import decode

gguf_tuner_app.make_packages_importable()
resources = importlib.import_module("resources")

application = QApplication(["whole", "-platform", "offscreen"])
assert not QIcon(str(resources.ICON)).pixmap(32).isNull(), "Qt cannot draw SVG"
assert decode("llama-server".encode("utf-16")) == "llama-server"
httpx.Client().close()  # This loads OpenSSL and the certificates.
for name in tuner.__all__:
    getattr(tuner, name)
for package in map(importlib.import_module, ("app", "tuner", "widgets")):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if sys.platform == "win32" or "windows" not in module.name:
            importlib.import_module(module.name)
