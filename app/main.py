"""The entry point: a command if the first word names one, and otherwise the window."""

import os
import sys
import time
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    began = time.monotonic()  # before the imports, since a time budget covers them too
    from app.cli.arguments import parse
    from tuner import InputError, Store, TunerError

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a narrow console must not turn a model's name into a traceback
            stream.reconfigure(errors="surrogateescape" if stream.encoding == "utf-8" else "replace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        arguments.began = began
        return int(arguments.run(arguments))
    except TunerError as error:
        print("gguf-tuner:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("gguf-tuner: Interrupted. Finished trials are saved.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        if notice := Store().take_notice():
            print("gguf-tuner:", notice, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
