"""The entry point: a command if the first word names one, and otherwise the window."""

import errno
import io
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence

import tuner

_DISPLAY_VARIABLES = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    began = time.monotonic()  # This comes before the slow imports, since a time budget covers them too.
    from app.cli.arguments import parse
    from tuner.core.logs import logging_to_file

    # This is what a terminal shows, and what a shell expects of a file that it has redirected.
    output_encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    _prepare_streams()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        arguments.began = began
        arguments.output_encoding = output_encoding
        arguments.save_plots = _save_plots
        run = arguments.run or _open_window
        with logging_to_file(debug="debug" in arguments):
            code = int(run(arguments))
        if sys.stdout:  # An installed window has none.
            sys.stdout.flush()  # A full disk would otherwise show only at exit, as a traceback.
        return code
    except tuner.TunerError as error:
        print("gguf-tuner:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2 if isinstance(error, tuner.InputError) else 1
    except KeyboardInterrupt:
        print("gguf-tuner: Interrupted. Finished trials are saved.", file=sys.stderr)
        return 130
    except OSError as error:
        if error.errno == errno.ENOSPC:
            print("gguf-tuner: The output cannot be written, as the disk is full. Make room.", file=sys.stderr)
        elif not isinstance(error, BrokenPipeError):  # With that, the reader has seen enough, as with `| head`.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        if notice := tuner.Store().take_notice():
            print("gguf-tuner:", notice, file=sys.stderr)


def _prepare_streams() -> None:
    """Make every name printable. Windows gives a file or a pipe its ANSI code page, which lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if stream.encoding == "utf-8" or not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
        else:
            stream.reconfigure(errors="replace")


def _open_window(arguments: Namespace) -> int:
    if sys.platform == "linux" and not any(os.environ.get(name) for name in _DISPLAY_VARIABLES):
        raise tuner.JobError("There is no display for the window. Use `gguf-tuner tune`, which needs none.")
    try:
        from app.gui.application import run
    except ImportError as error:
        raise tuner.JobError(f"The window cannot start: {error}. Install the system packages in the README.") from None
    return run(arguments.model, arguments.sample)


def _save_plots(session: "tuner.Session", path: str, force: bool) -> None:
    from app.gui.pictures import save_without_a_window  # Only this command loads Qt.

    save_without_a_window(session, path, force)


if __name__ == "__main__":
    sys.exit(main())
