"""The log file, and keeping secrets out of it.

Each module logs to `logging.getLogger(__name__)`. Only the app calls `logging_to_file`, so a program that imports
the tuner keeps its own logging and gets no file.

| level | used for | goes to |
| --- | --- | --- |
| DEBUG | each request and step | the file and stderr, with --debug |
| INFO | children and outcomes | the file; with --debug, also stderr |
| WARNING | what the user should know now | the file and stderr |
| ERROR | errors that nobody expected | the file; the window also opens a dialog |
"""

import contextlib
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tuner.core.errors import TunerError
from tuner.core.paths import data_dir, make_data_dir
from tuner.core.privacy import anonymous
from tuner.core.text import tidy

LOG_BYTES = 2_000_000
HIDDEN = "****"

_LOG = logging.getLogger(__name__)
# Other libraries are left out: httpx, for one, logs whole URLs.
_OUR_PACKAGES = ("app", "tuner", "widgets")
_LOCK_SECONDS = 1.0
# Hiding a shorter value wherever it occurs would garble the log.
_SHORTEST_SECRET = 4

_SECRET_ENDING = r"(?:keys?|token|secret|passw(?:or)?d|credentials|auth|connect.code|mcp.servers.json|ui.config)"
# The name of a flag or a variable whose value is a key, a token or a prompt.
_SECRET_NAME = re.compile(rf"[\w-]*{_SECRET_ENDING}|-hft|(?-i:-p)|--prompt|-sys|--system.prompt", re.IGNORECASE)
# In any text, whatever follows the first group of one of these is hidden.
_SECRET_PATTERNS = (
    re.compile(r"(://)[^/\s]+(?=@)"),  # a URL's name and password
    re.compile(r"(://[^\s?]{1,2000}\?)[^\s'\"]+"),  # a URL's query
    re.compile(r"(\bBearer |\bAuthorization\W{1,4}Basic )[^\s'\"]+", re.IGNORECASE),
    re.compile(r"(\bapi_keys: ).+"),  # llama-server prints the end of its key
    re.compile(r"(--(?:api.?key|hf.token)[ =])[^\s'\"]+"),
    re.compile(rf"([A-Z_](?i:{_SECRET_ENDING})=)[^\s'\"]+"),
)


def log_path() -> Path:
    """Return the path of the log file, which need not exist."""
    return data_dir() / "gguf-tuner.log"


@contextlib.contextmanager
def logging_to_file(debug: bool = False) -> Iterator[None]:
    """Write the app's log while the block runs. With `debug`, log more, and show it on stderr too."""
    handlers = (_SharedLogFile(), _Terminal(debug))
    with contextlib.ExitStack() as undo:
        for package in _OUR_PACKAGES:
            logger = logging.getLogger(package)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.DEBUG if debug else logging.INFO)
            for handler in handlers:
                logger.addHandler(handler)
                undo.callback(logger.removeHandler, handler)
        _LOG.debug("Logging to %s", log_path())
        try:
            yield
        except (TunerError, BrokenPipeError):
            raise  # These are expected, and a refusal may quote the user's own text.
        except Exception:
            _LOG.exception("Unexpected error")
            raise


def command_for_log(argv: Sequence[str], environment: Mapping[str, str]) -> str:
    """Return a command and its variables as one line, with the value of each secret flag and variable hidden."""
    words = []
    for name, value in environment.items():
        is_secret = value and _SECRET_NAME.fullmatch(name)
        words.append(f"{name}={HIDDEN if is_secret else shlex.quote(value)}")
    secret_values = _secret_arguments(argv)
    for position, word in enumerate(argv):
        if position in secret_values:
            words.append(word.removesuffix(secret_values[position]) + HIDDEN)
        else:
            words.append(shlex.quote(word))
    return " ".join(words)


def secrets_of(argv: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return the keys, tokens and prompts that a command and its variables hold."""
    values = list(_secret_arguments(argv).values())
    values += [value for name, value in environment.items() if _SECRET_NAME.fullmatch(name)]
    # One value may be a list of keys, with commas between them.
    parts = [part.strip() for value in values for part in value.split(",")]
    return [secret for secret in (*values, *parts) if len(secret) >= _SHORTEST_SECRET]


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Return the text with each of `secrets` hidden, and anything else that has the shape of a key."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for pattern in _SECRET_PATTERNS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def _secret_arguments(argv: Sequence[str]) -> dict[int, str]:
    """Return the values of the secret flags, by the position of the word that holds each."""
    values = {}
    for position, word in enumerate(argv):
        flag, equals_sign, value = word.partition("=")
        if not (flag.startswith("-") and _SECRET_NAME.fullmatch(flag)):
            continue
        if equals_sign:
            values[position] = value
        elif position + 1 < len(argv):
            values[position + 1] = argv[position + 1]
    return values


class _SafeFormatter(logging.Formatter):
    """People attach the log to their reports, so it holds no secret, user name or terminal code."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s [%(process)d] %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        text = without_secrets(tidy(super().format(record)), secrets_of((), os.environ))
        # Further lines are indented, so that nothing a child printed can pass for a record.
        return anonymous(text).replace("\n", "\n    ")


class _SharedLogFile(logging.Handler):
    """A rotating file that several processes can write.

    The standard RotatingFileHandler keeps its file open, and Windows does not rename a file that another process
    has open. This one opens the file for each record, under a lock.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_SafeFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        from filelock import FileLock  # It is slow to import, and the quick commands log nothing.

        data = (self.format(record) + "\n").encode(errors="backslashreplace")
        # A full or read-only disk, or one without locks, costs the record and nothing more.
        with contextlib.suppress(OSError, NotImplementedError), FileLock(make_data_dir() / "log.lock", _LOCK_SECONDS):
            path = log_path()
            _rotate_if_full(path)
            with open(path, "ab", opener=_open_for_owner) as file:
                file.write(data)


def _rotate_if_full(path: Path) -> None:
    # The file may not exist yet. On Windows, a viewer may hold it open, and then it grows until the next try.
    with contextlib.suppress(OSError):
        if path.stat().st_size >= LOG_BYTES:
            path.replace(f"{path}.1")


def _open_for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, mode=0o600)


class _Terminal(logging.Handler):
    """Shows warnings on stderr, or with `debug` the whole log. Errors reach the user by other ways."""

    def __init__(self, debug: bool) -> None:
        super().__init__()
        self._debug = debug
        self.setFormatter(_SafeFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        if self._debug:
            text = self.format(record)
        elif record.levelno == logging.WARNING:
            text = record.getMessage()
        else:
            return
        # A windowed program on Windows has no stderr, and a progress display replaces it for a while.
        if sys.stderr:
            with contextlib.suppress(OSError):
                print(text, file=sys.stderr)
