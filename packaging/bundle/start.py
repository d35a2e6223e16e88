"""What an installed command runs."""

import ctypes
import io
import sys
import traceback
from pathlib import Path

from gguf_tuner_app import main

_ERROR_ICON = 0x10


def main_without_console() -> int:
    """What would be printed is shown in a box instead, if the app fails."""
    sys.stdout = sys.stderr = printed = io.StringIO()
    try:
        code = main()
    except Exception:
        traceback.print_exc()
        code = 1
    if code:
        ctypes.windll.user32.MessageBoxW(None, printed.getvalue()[-2000:], "GGUF Tuner", _ERROR_ICON)
    return code


if sys.platform == "win32":
    sys.executable = str(Path(sys.prefix, "python.exe"))  # it was the launcher, which can only run the app
sys.argv[0] = "gguf-tuner"  # desktops match a window to its menu entry by this name
sys.exit(main() if sys.stderr or sys.platform != "win32" else main_without_console())
