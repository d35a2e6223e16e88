"""trim.py RUNTIME SITE-PACKAGES: deletes what the app never loads."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

# These are the modules that the app and pyqtgraph import.
QT_MODULES = {"QtCore", "QtGui", "QtOpenGL", "QtOpenGLWidgets", "QtSvg", "QtTest", "QtWidgets"}
_QT_PLUGINS = re.compile(
    r"platforms/.*(xcb|wayland|windows|offscreen)|iconengines/|imageformats/.*(svg|ico)|platformthemes/"
    r"|platforminputcontexts/.*(compose|ibus)|wayland-decoration-client/|wayland-shell-integration/.*xdg"
)
_UNUSED_IN_PYTHON = ("config-*", "curses", "ensurepip", "idlelib", "lib2to3", "test", "tkinter", "turtledemo", "venv")
# readline must go in any case, since it is under the GPL.
_UNUSED_EXTENSIONS = ("*test*", "_curses*", "_tkinter*", "readline*", "xx*", "*.ico")
_UNUSED_IN_PACKAGES = ("bin", ".lock", "pyqtgraph/examples", "**/tests", "**/*.lib", "**/*.a", "*/RECORD")
_BINARY = re.compile(r"\.(dll|pyd|exe|so(\.\d+)*)$")
_SHARED_LIBRARY = re.compile(r"\.(dll|so\.[.\d]+)$")
_NEEDED = re.compile(r"^\s*(?:NEEDED|DLL Name:)\s+(\S+)$", re.MULTILINE)


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_matches(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        remove(folder.glob(pattern))


def is_used_by_qt(path: str) -> bool:
    """Whether to keep a file, by its path below PySide6/. Libraries are kept here, and judged by their links later."""
    path = path.removeprefix("Qt/")
    if path.startswith("plugins/"):
        return bool(_QT_PLUGINS.match(path.removeprefix("plugins/")))
    if path.startswith("Qt") and "/" not in path:
        return path.split(".")[0] in QT_MODULES or path.endswith(".dll")
    return bool(re.fullmatch(r"(support/)?\w+\.py|(lib/)?[^/]+\.(dll|so[.\d]+)", path))


def unneeded(libraries: set[Path], programs: set[Path]) -> set[Path]:
    """Return the libraries that the programs do not need, directly or through others."""
    while programs:
        headers = subprocess.run(["objdump", "-p", *programs], check=True, capture_output=True).stdout
        needed = {name.lower() for name in _NEEDED.findall(headers.decode(errors="replace"))}
        programs = {library for library in libraries if library.name.lower() in needed}
        libraries = libraries - programs
    return libraries


def trim_python(runtime: Path, standard_library: Path) -> None:
    remove(runtime.rglob("__pycache__"))
    remove_matches(standard_library, _UNUSED_IN_PYTHON)
    remove_matches(standard_library / "lib-dynload", _UNUSED_EXTENSIONS)
    remove_matches(runtime / "DLLs", _UNUSED_EXTENSIONS)


def trim_packages(site: Path) -> None:
    remove_matches(site, _UNUSED_IN_PACKAGES)
    # A package that uses lazy_loader reads its __init__.pyi when it is imported.
    remove(path for path in site.rglob("*.pyi") if path.name != "__init__.pyi")
    qt = site / "PySide6"
    remove(path for path in qt.rglob("*") if path.is_file() and not is_used_by_qt(path.relative_to(qt).as_posix()))


def trim_libraries(runtime: Path, qt: Path) -> None:
    """Remove the shared libraries of Python and Qt that nothing links to any more."""
    binaries = {path for path in runtime.rglob("*") if _BINARY.search(path.name) and path.is_file()}
    library_folders = runtime, runtime / "lib", qt, qt / "Qt/lib"
    libraries = {path for path in binaries if path.parent in library_folders and _SHARED_LIBRARY.search(path.name)}
    remove(unneeded(libraries, programs=binaries - libraries))


def holds_no_file(folder: Path) -> bool:
    return not any(path.is_file() for path in folder.rglob("*"))


def trim(runtime: Path, site: Path) -> None:
    qt = site / "PySide6"
    trim_python(runtime, standard_library=site.parent)
    trim_packages(site)
    trim_libraries(runtime, qt)
    remove(path for path in qt.rglob("*") if path.is_dir() and holds_no_file(path))


if __name__ == "__main__":
    trim(Path(sys.argv[1]), Path(sys.argv[2]))
