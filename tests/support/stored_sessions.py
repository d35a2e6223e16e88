"""A real session, kept as a store and as a file, and ways to vary it."""

import json
import random
import shutil
from pathlib import Path

import tuner
from tuner import InputError, Store

FIXTURES = Path(__file__).with_name("fixtures")
FILE = FIXTURES / "version-1.gguf-session"
ABSURD = {
    int: [0, -1, 1, 10**7, 10**15, 10**30],
    float: [0, -1, 1e-300, 1e-12, 1e7, 1e15, 1e308],
    str: ["", "<b>[/x]{}%s\n", "x" * 9999],
    list: [[]],
    dict: [{}],
}


def kept_store():
    """The store, now holding that session, and the session's id."""
    store = Store()
    store.path.parent.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "version-1.sqlite3", store.path)
    return store, store.entries()[0].id


def read_lines(path=FILE):
    title, *lines = map(json.loads, path.read_bytes().splitlines())
    return title, lines


def write_lines(path, title, lines):
    every = [title | {"events": len(lines)}, *lines]
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in every))
    return path


def last(lines, kind):
    return next(body for name, body in reversed(lines) if name == kind)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else list(enumerate(value))[:2]:
        yield value, key
        if isinstance(item, dict | list) and key != "flags":
            yield from places(item)


def absurd_sessions(path, count):
    """Those that are let in, of the real session with one value made absurd."""
    chance, (title, lines) = random.Random(0), read_lines()
    lines = [line for number, line in enumerate(lines) if line[0] not in ("Sampled", "SpeedSeen") or number % 9 == 0]
    everywhere = [place for body in dict(lines).values() for place in places(body)]
    for holder, key in chance.choices(everywhere, k=count):
        before, holder[key] = holder[key], chance.choice(ABSURD.get(type(holder[key]), [None, 0, 1e15]))
        try:
            yield Store().load(tuner.import_session(write_lines(path, title, lines)))
        except InputError as error:
            assert "cannot be imported" in str(error)
        holder[key] = before
