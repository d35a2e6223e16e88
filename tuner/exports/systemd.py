"""A service for the user's own systemd, which needs no root and can read the models in their home folder."""

import re
from collections.abc import Sequence

from tuner.core.errors import InputError
from tuner.exports.tuned import ConfigFile, Tuned, refuse_if_found
from tuner.llamacpp.flags import words_of
from tuner.llamacpp.pasted.pieces import unit_word

SECRETS_FILE = "llama-server.env"
_PLAIN_PROGRAM = re.compile(r"/[\w ./+@,=-]+")
_CANNOT = "a unit cannot hold"


def write(tuned: Tuned) -> ConfigFile:
    if tuned.setup.machine.system == "Windows":
        raise InputError("This session was tuned on Windows, which has no systemd. Export a script, or for Compose.")
    secrets = tuned.secrets_of_a_service
    service = [f"Environment={unit_word(f'{name}={value}')}" for name, value in tuned.set_variables.items()]
    if tuned.unset_variables:
        service.append(f"UnsetEnvironment={' '.join(tuned.unset_variables)}")
    service += lines_for_secrets(secrets)
    service += [*_start_lines(tuned), "Restart=on-failure", "RestartSec=5"]
    if tuned.locks_memory:
        service.append("LimitMEMLOCK=infinity")

    steps = [
        "Save as ~/.config/systemd/user/llama-server.service, and start: systemctl --user enable --now llama-server",
        "To keep it running when you log out: loginctl enable-linger",
    ]
    if secrets:
        steps.append(step_for_secrets(secrets, "~/.config"))
    if not tuned.start[0].startswith("/"):
        steps.append("A service does not have your shell's PATH, so write the full path of llama-server in ExecStart.")
    # Older versions of systemd join the next line to a comment that ends in a backslash.
    comments = [comment.rstrip("\\ ") for comment in tuned.heading(steps, [])]
    unit = ["[Unit]", f"Description=llama-server for {tuned.model_id}"]
    install = ["[Install]", "WantedBy=default.target"]
    return ConfigFile([*comments, *unit, "", "[Service]", *service, "", *install], [])


def lines_for_secrets(names: Sequence[str]) -> list[str]:
    """Returns the lines of [Service] that load these variables from a file, and stop the start if one is empty."""
    if not names:
        return []
    checks = [f"""ExecStartPre=/bin/sh -c ': "$${{{name}:?Set it in {SECRETS_FILE}}}"'""" for name in names]
    return [f"EnvironmentFile=-%E/{SECRETS_FILE}", *checks]


def step_for_secrets(names: Sequence[str], folder: str) -> str:
    lines = " and ".join(f"{name}=..." for name in names)
    return f"It does not start without {lines} in {folder}/{SECRETS_FILE}. Let only its owner read that file."


def _start_lines(tuned: Tuned) -> list[str]:
    """Returns ExecStart, with one flag on each line."""
    refuse_if_found("", [*tuned.start, *words_of(tuned.options)], _CANNOT, has_escapes=True)
    start = tuned.start
    if not _PLAIN_PROGRAM.fullmatch(start[0]):
        # systemd refuses quotes in a program's path, and takes a first character such as + for an instruction.
        refuse_if_found("^-|=", start[:1], _CANNOT, has_escapes=True)
        start = ("/usr/bin/env", *start)
    lines = [" ".join(unit_word(word) for word in words) for words in (start, *tuned.options)]
    return ("ExecStart=" + " \\\n    ".join(lines)).split("\n")
