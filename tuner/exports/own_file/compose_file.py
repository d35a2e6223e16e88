"""Where a Compose file has one service's flags and variables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from tuner.exports.compose import reference_to, step_for_secrets
from tuner.exports.own_file.changes import Changes
from tuner.exports.own_file.editing import (
    CannotEdit,
    Document,
    Variable,
    assignments,
    line_end,
    line_start,
    server_words,
    with_flags_of_variables,
)
from tuner.llamacpp.flags import Option, words_of
from tuner.llamacpp.pasted.hiding import PLACEHOLDER
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.pieces import Piece, compose_word, shell_words, yaml_scalar, yaml_string
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.yaml_files import read_yaml

_EDITED_KEYS = ("entrypoint", "command", "environment")
_MERGE = "<<"
Entries = dict[str, tuple[yaml.Node, yaml.Node]]  # the key and the value, by the key's text


class _Alias(yaml.Node):
    """The place of a *name. Its value is the node that it stands for."""


class _Loader(yaml.BaseLoader):
    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        marks = event.start_mark, event.end_mark
        return _Alias("", node, *marks) if isinstance(event, yaml.AliasEvent) else node


class ComposeFile(Document):
    def __init__(self, text: str, service: str) -> None:
        super().__init__(text)
        self._name = service
        self._parsed: tuple[str, Entries] = ("", {})

    def apply(self, changes: Changes) -> list[str]:
        """Makes the changes. If an anchor would carry one to other services, the shared value is copied first."""
        original = self.text
        others = self._values_of_others()
        to_do = super().apply(changes)
        spoilt = [place for place, value in self._values_of_others().items() if value != others[place]]
        if not spoilt:
            return to_do
        self.text = original
        for key in dict.fromkeys(key for _, key in spoilt):
            if self._is_written_in_service(key):
                sharers = [service for service, shared in spoilt if shared == key]
            else:
                sharers = [self._name]
            for service in sharers:
                self._set(service, key, self._in_one_line(self._value(service, key)))
        to_do = super().apply(changes)
        if self._values_of_others() != others:
            raise CannotEdit
        return to_do

    def words(self) -> list[Piece]:
        command = [*self._words_of("entrypoint"), *self._words_of("command")]
        return with_flags_of_variables(server_words(command, in_container=True) or command, self.variables())

    def variables(self) -> list[Variable]:
        node = self._value(self._name, "environment")
        variables = assignments(self._items(node))
        for name, (key, value) in _entries(node).items():
            if isinstance(value, yaml.ScalarNode) and value.value:
                variables.append(Variable(name, self._piece(value), "", (key.start_mark.index, self._end(value))))
        if node and len(node.value) == 1 and variables:  # Compose refuses an `environment` with nothing in it
            key, value = _entries(self._service(self._name))["environment"]
            return [replace(variable, entry=(key.start_mark.index, self._end(value))) for variable in variables]
        return variables

    def add_variable(self, name: str, value: str) -> None:
        node = self._value(self._name, "environment")
        if items := self._items(node):
            at = line_end(self.text, items[-1].end) if items[-1].separator.startswith("\n") else items[-1].end
            self.replace((at, at), items[-1].separator + compose_word(f"{name}={value}"))
        elif node and _entries(node):
            self._add_entry(node, f"{name}: {compose_word(value)}")
        else:
            self._set(self._name, "environment", f"{{{name}: {compose_word(value)}}}")

    def append(self, options: Sequence[Option]) -> None:
        if options and not self.words():  # the image starts the server, with flags from variables
            self._set(self._name, "command", f"[{', '.join(compose_word(word) for word in words_of(options))}]")
        else:
            super().append(options)

    def launches(self) -> list[Launch]:
        return [launch for launch in read_yaml(self.text, Reading()) if launch.name == self._name]

    def with_variables_for_secrets(self) -> tuple[str, list[str], list[str]]:
        needed: list[str] = []
        to_quote = []
        open_brackets = 0
        for token in yaml.scan(self.text, yaml.BaseLoader):
            open_brackets += isinstance(token, yaml.FlowSequenceStartToken | yaml.FlowMappingStartToken)
            open_brackets -= isinstance(token, yaml.FlowSequenceEndToken | yaml.FlowMappingEndToken)
            if isinstance(token, yaml.ScalarToken) and (names := PLACEHOLDER.findall(token.value)):
                needed += names
                if token.plain and open_brackets:  # there, the braces of a variable would be YAML's
                    to_quote.append(token)
        text = self.text
        for token in reversed(to_quote):
            text = text[: token.start_mark.index] + yaml_string(token.value) + text[token.end_mark.index :]
        needed = list(dict.fromkeys(needed))
        steps = [step_for_secrets(needed)] if needed else []
        return PLACEHOLDER.sub(lambda placeholder: reference_to(placeholder[1]), text), needed, steps

    def _services(self) -> Entries:
        if self._parsed[0] != self.text:
            _, services = _entries(yaml.compose(self.text, _Loader))["services"]
            self._parsed = (self.text, _entries(services))
        return self._parsed[1]

    def _service(self, name: str) -> yaml.Node:
        return _resolved(self._services()[name][1])

    def _value(self, service: str, key: str) -> yaml.Node | None:
        entry = _entries(self._service(service)).get(key)
        return _resolved(entry[1]) if entry else None

    def _values_of_others(self) -> dict[tuple[str, str], str]:
        others = [service for service in self._services() if service != self._name]
        return {(other, key): self._in_one_line(self._value(other, key)) for other in others for key in _EDITED_KEYS}

    def _is_written_in_service(self, key: str) -> bool:
        """Returns False if our service takes any part of the key's value from an anchor."""
        value = next((value for name, value in self._service(self._name).value if name.value == key), None)
        if isinstance(value, yaml.MappingNode):
            return all(name.value != _MERGE for name, _ in value.value)
        return value is not None and not isinstance(value, _Alias)

    def _words_of(self, key: str) -> list[Piece]:
        node = self._value(self._name, key)
        if isinstance(node, yaml.ScalarNode):
            return [] if self._in_one_line(node) == "null" else shell_words(self._piece(node))
        return self._items(node)

    def _items(self, node: yaml.Node | None) -> list[Piece]:
        """Returns the items of a list. One that is an alias is replaced as a whole, so that its anchor stays."""
        if not isinstance(node, yaml.SequenceNode):
            return []
        items = []
        for item in node.value:
            piece = self._piece(item)
            if isinstance(item, _Alias):
                text = str(item.value.value)
                piece = replace(piece, text=text, spans=((piece.start, piece.end),) * len(text))
            line = self.text[line_start(self.text, piece.start) : piece.start]
            indent = line[: len(line) - len(line.lstrip())]
            items.append(replace(piece, separator=", " if node.flow_style else f"\n{indent}- "))
        return items

    def _piece(self, node: yaml.Node) -> Piece:
        return yaml_scalar(self.text, node.start_mark.index, node.end_mark.index)

    def _end(self, node: yaml.Node) -> int:
        """Returns where a node's last character is. The parser counts the blank lines and comments after a block."""
        if isinstance(node, yaml.MappingNode) and not node.flow_style:
            return self._end(node.value[-1][1])
        if isinstance(node, yaml.SequenceNode) and not node.flow_style:
            return self._end(node.value[-1])
        return len(self.text[: node.end_mark.index].rstrip())

    def _set(self, service: str, key: str, written: str) -> None:
        """Gives a service a value of its own for the key."""
        node = self._service(service)
        for name, value in node.value:
            if name.value == key:
                self.replace((name.end_mark.index, self._end(value)), f": {written}")
                return
        self._add_entry(node, f"{key}: {written}")

    def _add_entry(self, mapping: yaml.Node, entry: str) -> None:
        key, value = mapping.value[-1]
        end = self._end(value)
        if isinstance(mapping, yaml.MappingNode) and mapping.flow_style:
            self.replace((end, end), f", {entry}")
        else:
            end = line_end(self.text, end)
            self.replace((end, end), f"\n{' ' * key.start_mark.column}{entry}")

    def _in_one_line(self, node: yaml.Node | None) -> str:
        """Writes a command or an environment again, without its anchors."""
        if isinstance(node, yaml.SequenceNode):
            return f"[{', '.join(_scalar(item) for item in node.value)}]"
        if isinstance(node, yaml.MappingNode):
            return f"{{{', '.join(f'{name}: {_scalar(value)}' for name, (_, value) in _entries(node).items())}}}"
        return _scalar(node) if node else "null"


def _scalar(node: yaml.Node) -> str:
    node = _resolved(node)
    if not isinstance(node, yaml.ScalarNode):
        raise CannotEdit
    if not node.style and node.value in ("", "~", "null"):
        return "null"
    return yaml_string(node.value.rstrip("\n"))


def _resolved(node: yaml.Node) -> yaml.Node:
    target: yaml.Node = node.value if isinstance(node, _Alias) else node
    return target


def _entries(node: yaml.Node | None) -> Entries:
    """Returns the entries of a mapping, with those that << merges into it."""
    node = _resolved(node) if node else None
    if not isinstance(node, yaml.MappingNode):
        return {}
    own = {str(key.value): (key, value) for key, value in node.value}
    inherited: Entries = {}
    if _MERGE in own:
        _, merged = own.pop(_MERGE)
        for other in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            inherited = _entries(other) | inherited
    return inherited | own
