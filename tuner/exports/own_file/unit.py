"""Where a systemd unit, or a Quadlet file, has the server's flags and variables."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tuner.exports.own_file.editing import (
    CannotEdit,
    Document,
    Variable,
    assignments,
    line_start,
    server_words,
    with_flags_of_variables,
)
from tuner.exports.systemd import lines_for_secrets, step_for_secrets
from tuner.llamacpp.flags import Option, words_of
from tuner.llamacpp.pasted.hiding import PLACEHOLDER
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.pieces import Piece, Setting, unit_settings, unit_word, unit_words
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.systemd_units import read_unit

_SERVICE_HEADER = re.compile(r"^[ \t]*\[Service\].*\n", re.MULTILINE)


@functools.lru_cache(maxsize=1)  # each edit looks up many settings
def _parsed(text: str) -> tuple[Setting, ...]:
    return tuple(unit_settings(text))


class Unit(Document):
    def words(self) -> list[Piece]:
        if self._lacks_command:
            return []
        _, words = self._start()
        if self._settings("EnvironmentFile"):  # it may replace any variable that the unit sets
            return words
        return with_flags_of_variables(words, self.variables())

    def variables(self) -> list[Variable]:
        variables = []
        for setting in self._settings("Environment"):
            words = unit_words(setting.value)
            for variable in assignments(words):
                # The last one takes its key with it, since a bare Environment= would clear all that came before.
                entry = (setting.start, variable.piece.end) if len(words) == 1 else variable.entry
                variables.append(replace(variable, entry=entry))
        if self._is_quadlet:
            return variables
        # These are given by `env` or by `docker run -e`.
        start, server = self._start()
        wrapper = [word for word in unit_words(start.value) if word.end <= server[0].start]
        for before, word in pairwise(wrapper):
            entry = (before.start if before.text in ("-e", "--env") else word.start, word.end)
            variables += [replace(variable, entry=entry) for variable in assignments([word])]
        return variables

    def add_variable(self, name: str, value: str) -> None:
        if self._is_quadlet:
            self._add_to_container(f"Environment={name}={value}")
            return
        start, _ = self._start()
        if not any(launch.in_container for launch in self.launches()):
            at = line_start(self.text, start.start)
            self.replace((at, at), f"Environment={name}={value}\n")
            return
        run = next((word for word in unit_words(start.value) if word.text == "run"), None)
        if run is None:
            raise CannotEdit
        self.replace((run.end, run.end), f" -e {name}={value}")

    def append(self, options: Sequence[Option]) -> None:
        if options and self._lacks_command:
            words = " ".join(unit_word(word) for word in words_of(options))
            self._add_to_container(f"Exec={words}")
        else:
            super().append(options)

    def launches(self) -> list[Launch]:
        return read_unit(self.text, Reading())

    def with_variables_for_secrets(self) -> tuple[str, list[str], list[str]]:
        edited = Unit(self.text)
        needed: list[str] = []
        steps = []
        for setting in reversed(_parsed(self.text)):
            names = PLACEHOLDER.findall(setting.value.text)
            if not names:
                continue
            if setting.key.startswith("Exec") or setting.section == "Container":
                needed += reversed(names)
            elif setting.key == "Environment":
                # systemd fills in no variables here, but those of a file override these.
                for variable in reversed(assignments(unit_words(setting.value))):
                    if PLACEHOLDER.search(variable.piece.text):
                        edited.text = variable.piece.replaced_in(edited.text, variable.prefix)
                        needed.append(variable.name)
            else:
                lines = edited.text[setting.start : setting.value.end]
                edited.replace((setting.start, setting.value.end), re.sub("(?m)^", "# ", lines))
                steps.append(f"{setting.key} held a secret, so it is a comment now. Write that line again.")
        needed = list(dict.fromkeys(reversed(needed)))
        if needed:
            edited._add_to_service(lines_for_secrets(needed))
            steps.append(step_for_secrets(needed, "/etc") + " For systemctl --user, it goes in ~/.config.")
        return PLACEHOLDER.sub(r"${\1}", edited.text), needed, steps

    @property
    def _is_quadlet(self) -> bool:
        return any(setting.section == "Container" for setting in _parsed(self.text))

    @property
    def _lacks_command(self) -> bool:
        """A container may take all its flags from variables."""
        return self._is_quadlet and not self._settings("Exec")

    def _settings(self, key: str) -> list[Setting]:
        """Returns the settings of this key that count. One without a value clears those before it."""
        section = "Container" if self._is_quadlet else "Service"
        found: list[Setting] = []
        for setting in _parsed(self.text):
            if (setting.section, setting.key) == (section, key):
                found = [*found, setting] if setting.value.text.strip() else []
        return found

    def _start(self) -> tuple[Setting, list[Piece]]:
        """Returns the setting that starts the server, and the server's words in it."""
        settings = self._settings("Exec" if self._is_quadlet else "ExecStart")
        if not settings:
            raise CannotEdit
        for setting in settings:
            if words := server_words(unit_words(setting.value), self._is_quadlet):
                return setting, words
        # Its program and its flags may both be variables.
        return settings[-1], unit_words(settings[-1].value)

    def _add_to_container(self, line: str) -> None:
        end = max(setting.value.end for setting in _parsed(self.text) if setting.section == "Container")
        self.replace((end, end), f"\n{line}")

    def _add_to_service(self, lines: list[str]) -> None:
        if not _SERVICE_HEADER.search(self.text):
            self.text += "\n[Service]\n"
        self.text = _SERVICE_HEADER.sub(lambda header: header[0] + "\n".join(lines) + "\n", self.text, count=1)
