"""What the installers' launchers run."""

import ctypes
import io
import sys
import traceback
from pathlib import Path

from gguf_tuner_app import main

_ERROR_ICON = 0x10
_SHOWN_CHARACTERS = 2000


def main_without_console() -> int:
    """Run the app, and if it fails, show the end of what it printed in a message box."""
    sys.stdout = sys.stderr = printed = io.StringIO()
    try:
        code = main()
    except Exception:
        traceback.print_exc()
        code = 1
    if code:
        ctypes.windll.user32.MessageBoxW(None, printed.getvalue()[-_SHOWN_CHARACTERS:], "GGUF Tuner", _ERROR_ICON)
    return code


if sys.platform == "win32":
    sys.executable = str(Path(sys.prefix, "python.exe"))  # It was the launcher, which can only run the app.
sys.argv[0] = "gguf-tuner"  # Desktops match a window to its menu entry by this name.
if sys.platform == "win32" and not sys.stderr:
    sys.exit(main_without_console())
sys.exit(main())
