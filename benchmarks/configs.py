"""Has systemd, Compose and the schemas of Compose and llama-swap check our exports, and users' files as given back.

SCHEMAS is a folder with compose-spec.json, from the schema folder of github.com/compose-spec/compose-spec, and
config-schema.json, from github.com/mostlygeek/llama-swap. The sessions' timings are made up, and no server is started.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import jsonschema
import yaml

import tuner
from tests.support import CARD, setup_for
from tests.support.exported_sessions import AWKWARD, copied, session_for, session_of
from tests.tuner.exports import test_own_file as pasted
from tuner.exports.formats import export_text
from tuner.llamacpp.translation import CURRENT_BUILD
from tuner.records.engine_info import Device, EngineInfo
from tuner.sessions.session import Session

ALIAS = "a;b %h $HOME ${X} \"c\" 'd' \\n #e: f\n模"
FLAGS = (
    "",
    "--host 0.0.0.0 --port 81 --api-key unsaved",
    r"""--host ::1 --mlock -np 8 -ot 'blk\.\d+=CPU' --chat-template-kwargs '{"a": "b"}' --log-file /tmp/a.log""",
)
DEVICES = ((), (CARD,), (Device("ROCm0", "AMD", 8192, 8000),), (Device("Vulkan0", "NVIDIA", 8192, 8000),))
SECRETS = {"LLAMA_API_KEY": "k", "POSTGRES_PASSWORD": "p"}


class Checker:
    def __init__(self, schemas: Path, compose: list[str], folder: Path) -> None:
        self._schemas = schemas
        self._compose = compose
        self._folder = folder

    def llama_swap(self, text: str, _: Session | None) -> None:
        self._validate(text, "config-schema.json")

    def systemd(self, text: str, session: Session | None) -> None:
        """With a session, the words that systemd has parsed must be those of its command."""
        unit = self._folder / "llama-server.service"
        unit.write_text(text, encoding="utf-8")
        verify = ["systemd-analyze", "verify", "--man=no", str(unit)]
        done = subprocess.run(verify, capture_output=True, text=True)
        # One pasted unit has a backslash of its own that systemd grumbles at.
        complaints = [line for line in done.stderr.splitlines() if session or "unknown escape" not in line]
        assert not done.returncode and not complaints, done.stderr
        if session:
            dump = subprocess.run(verify, capture_output=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}).stdout
            line = re.search(rb"-> ExecStart:\s+Command Line: (.*)", dump)[1]
            words = [_undumped(word) for word in re.findall(rb'"(?:\\.|[^"\\])*"|\S+', line)]
            assert words[-len(session.argv) :] == list(session.argv), words

    def compose(self, text: str, session: Session | None) -> None:
        """With a session, Compose must pass its alias and its model on unchanged."""
        self._validate(text, "compose-spec.json")
        file = self._folder / "compose.yaml"
        file.write_text(text, encoding="utf-8")
        config = [*self._compose, "-f", str(file), "config", "--format", "json"]
        done = subprocess.run(config, capture_output=True, text=True, env=os.environ | SECRETS)
        assert not done.returncode and not done.stderr, done.stderr
        if "LLAMA_API_KEY" in text:
            keyless = subprocess.run(config, capture_output=True, env=os.environ | SECRETS | {"LLAMA_API_KEY": ""})
            assert keyless.returncode, "it is accepted without its key"
        if session:
            # What Compose prints is a Compose file again, so each $ is doubled.
            service = json.loads(done.stdout.replace("$$", "$"))["services"]["llama-server"]
            assert service["volumes"][0]["source"] == session.setup.model.path
            assert ALIAS in service["command"]

    def _validate(self, text: str, schema: str) -> None:
        jsonschema.validate(yaml.safe_load(text), json.loads((self._schemas / schema).read_text(encoding="utf-8")))


def _undumped(word: bytes) -> str:
    """systemd prints a word as for a shell, with C's escapes. It halves each $$ only when it starts the command."""
    if word.startswith(b'"'):
        word = re.sub(rb"\\(.)", lambda escape: b"\n" if escape[1] == b"n" else escape[1], word[1:-1])
    return word.decode().replace("$$", "$")


def cases(folder: Path) -> Iterator[tuple[str, str, Session | None]]:
    """Yields each format with an export, and with its session if we wrote all of the file."""
    model = copied(tuner.sample_model(), folder / f"{AWKWARD} #1;")
    # systemd checks that the program exists.
    programs = [folder / "bin dir" / "llama-server", Path(model).with_name("llama-server")]
    programs[0].parent.mkdir()
    for program in programs:
        program.touch(0o755)

    def engine(devices: tuple[Device, ...], program: Path) -> EngineInfo:
        dialect = replace(CURRENT_BUILD, program=str(program))
        return replace(setup_for(model, devices).engine, kind="server", dialect=dialect)

    for number, devices in enumerate(DEVICES):
        for flags in FLAGS:
            build = engine(devices, programs[number % 2])
            session = session_of(model, build, flags, variables="GGML_A=1")
            yield "llama-swap", export_text(session, "llama-swap"), session  # it cannot hold the alias
            session = session_of(model, build, flags, variables="GGML_A=1", fixed_flags=["--alias", ALIAS])
            for form in ("systemd", "compose"):
                yield form, export_text(session, form), session

    (folder / "models").mkdir()
    (folder / "models" / "a.gguf").symlink_to(model)
    files = [next(pasted.before_and_after(diff)) for diff in pasted.FILES.values()]
    for text in (*files, *pasted.WITH_SECRETS.values()):
        if "[Container]" in text:  # only Podman reads a Quadlet file
            continue
        (folder / "llama-server").touch(0o755)
        (folder / "docker").touch(0o755)
        text = re.sub("/bin/(?=llama|docker)", "DIR/", text).replace("DIR", str(folder))
        command = tuner.read_command(text, "a.gguf").for_tuning(str(folder))
        session = session_for(command, folder / "models" / "a.gguf", engine((CARD,), programs[0]), pasted.TUNED)
        yield command.file.format, export_text(pasted.with_variable(session), command.file.format), None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemas", type=Path, metavar="SCHEMAS")
    parser.add_argument("--compose", default="docker compose", help="how to start Compose; it needs no daemon")
    asked = parser.parse_args()
    passed: Counter[str] = Counter()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GGUF_TUNER_HOME"] = str(Path(scratch, "sessions"))
        checker = Checker(asked.schemas, shlex.split(asked.compose), Path(scratch))
        for form, text, session in cases(Path(scratch)):
            try:
                getattr(checker, form.replace("-", "_"))(text + "\n", session)
                passed[f"{form}, {'ours' if session else 'pasted'}"] += 1
            except (AssertionError, jsonschema.ValidationError) as error:
                failures += 1
                print(f"{text}\nFAILED: {error}\n")
    for kind, count in sorted(passed.items()):
        print(f"{kind}: {count} passed")
    print(f"{failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
