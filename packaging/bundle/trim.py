"""trim.py RUNTIME SITE-PACKAGES: deletes what the app never loads."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

# What the app and pyqtgraph import.
QT_MODULES = {"QtCore", "QtGui", "QtOpenGL", "QtOpenGLWidgets", "QtSvg", "QtTest", "QtWidgets"}
_QT_PLUGINS = re.compile(
    r"platforms/.*(xcb|wayland|windows|offscreen)|iconengines/|imageformats/.*(svg|ico)|platformthemes/"
    r"|platforminputcontexts/.*(compose|ibus)|wayland-decoration-client/|wayland-shell-integration/.*xdg"
)
_UNUSED_IN_PYTHON = ("config-*", "curses", "ensurepip", "idlelib", "lib2to3", "test", "tkinter", "turtledemo", "venv")
_UNUSED_EXTENSIONS = ("*test*", "_curses*", "_tkinter*", "readline*", "xx*", "*.ico")  # readline is under the GPL
_UNUSED_IN_PACKAGES = ("bin", ".lock", "pyqtgraph/examples", "**/tests", "**/*.lib", "**/*.a", "*/RECORD")
_BINARY = re.compile(r"\.(dll|pyd|exe|so(\.\d+)*)$")
_NEEDED = re.compile(r"^\s*(?:NEEDED|DLL Name:)\s+(\S+)$", re.MULTILINE)


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def is_used_by_qt(path: str) -> bool:
    """`path` is below PySide6/. Libraries count as used, until it is known what links to them."""
    path = path.removeprefix("Qt/")
    if path.startswith("plugins/"):
        return bool(_QT_PLUGINS.match(path.removeprefix("plugins/")))
    if path.startswith("Qt") and "/" not in path:
        return path.split(".")[0] in QT_MODULES or path.endswith(".dll")
    return bool(re.fullmatch(r"(support/)?\w+\.py|(lib/)?[^/]+\.(dll|so[.\d]+)", path))


def unlinked(libraries: set[Path], programs: set[Path]) -> set[Path]:
    """The libraries that the programs do not need, directly or through others."""
    while programs:
        headers = subprocess.run(["objdump", "-p", *programs], check=True, capture_output=True).stdout
        needed = {name.lower() for name in _NEEDED.findall(headers.decode(errors="replace"))}
        programs = {library for library in libraries if library.name.lower() in needed}
        libraries = libraries - programs
    return libraries


def trim(runtime: Path, site: Path) -> None:
    python, qt = site.parent, site / "PySide6"
    remove(runtime.rglob("__pycache__"))
    remove(path for pattern in _UNUSED_IN_PYTHON for path in python.glob(pattern))
    for folder in (python / "lib-dynload", runtime / "DLLs"):
        remove(path for pattern in _UNUSED_EXTENSIONS for path in folder.glob(pattern))
    remove(path for pattern in _UNUSED_IN_PACKAGES for path in site.glob(pattern))
    # A package that uses lazy_loader reads its __init__.pyi when it is imported.
    remove(path for path in site.rglob("*.pyi") if path.name != "__init__.pyi")
    remove(path for path in qt.rglob("*") if path.is_file() and not is_used_by_qt(path.relative_to(qt).as_posix()))

    binaries = {path for path in runtime.rglob("*") if _BINARY.search(path.name) and path.is_file()}
    folders = runtime, runtime / "lib", qt, qt / "Qt/lib"
    libraries = {path for path in binaries if path.parent in folders and re.search(r"\.(dll|so\.[.\d]+)$", path.name)}
    remove(unlinked(libraries, binaries - libraries))
    remove(folder for folder in qt.rglob("*") if folder.is_dir() and not any(map(Path.is_file, folder.rglob("*"))))


if __name__ == "__main__":
    trim(Path(sys.argv[1]), Path(sys.argv[2]))
