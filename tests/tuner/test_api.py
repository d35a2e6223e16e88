"""The public names, and their reference page."""

import dataclasses
import functools
import inspect
import re
import typing
from pathlib import Path

import pytest

import tuner

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PUBLIC = {name: getattr(tuner, name) for name in tuner.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
EVENTS = typing.get_args(tuner.events.Event)


def methods_of(owner):
    kinds = property, functools.cached_property, classmethod, staticmethod
    members = {name: member for name, member in vars(owner).items() if not name.startswith("_")}
    return {name: each for name, each in members.items() if inspect.isfunction(each) or isinstance(each, kinds)}


def fields_of(owner):
    return [field.name for field in dataclasses.fields(owner)]


def is_documented(value):
    """A dataclass without a docstring is given its signature as one."""
    return bool(value.__doc__) and not value.__doc__.startswith(f"{getattr(value, '__name__', '')}(")


def call_of(name, function):
    parameters = [each for each in inspect.signature(function).parameters if each != "self"]
    return f"`{name}({', '.join(parameters)})`"


def classes_in(annotation):
    if arguments := typing.get_args(annotation):
        return {found for argument in arguments for found in classes_in(argument)}
    return {annotation} if inspect.isclass(annotation) else set()


def test_every_public_name_is_listed_and_is_what_it_says():
    assert [name for name in dir(tuner) if not name.startswith("_")] == tuner.__all__
    assert [value.__name__.rpartition(".")[2] for value in PUBLIC.values()] == tuner.__all__


def test_every_public_name_and_method_has_a_docstring():
    everything = PUBLIC | {event.__name__: event for event in EVENTS}
    for name, owner in CLASSES.items():
        everything |= {f"{name}.{method}": member for method, member in methods_of(owner).items()}
    assert [name for name, value in everything.items() if not is_documented(value)] == []


def test_what_a_public_call_takes_or_gives_is_public():
    hints = [hint for each in (*FUNCTIONS.values(), tuner.Options) for hint in typing.get_type_hints(each).values()]
    ours = {found for hint in hints for found in classes_in(hint) if found.__module__.startswith("tuner.")}
    assert ours - {*CLASSES.values(), *EVENTS} == set()


def test_the_page_has_every_name_with_its_arguments():
    wanted = [call_of(name, function) for name, function in FUNCTIONS.items()]
    for owner in (tuner.Store, tuner.Control):
        wanted += [call_of(name, method) for name, method in methods_of(owner).items()]
    assert [call for call in wanted if call not in PAGE] == []
    assert [name for name in CLASSES if not re.search(rf"`{name}[`(]", PAGE)] == []


@pytest.mark.parametrize("name", ["Options", "WhatIf", "HandoffOptions", "ProbeOptions"])
def test_the_page_has_a_table_of_every_field_of_the_options(name):
    tables = re.findall(r"^\| field \|.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    first_columns = [" ".join(row.split("|")[1] for row in table.splitlines()) for table in tables]
    assert set(fields_of(CLASSES[name])) in [set(re.findall(r"`(\w+)`", column)) for column in first_columns]


@pytest.mark.parametrize("event", EVENTS)
def test_the_page_has_every_field_of_an_event(event):
    (row,) = re.findall(rf"^\| `{event.__name__}` \|(.*)", PAGE, re.MULTILINE)
    assert set(fields_of(event)) - set(re.findall(r"`(\w+)`", row)) == {"at"}


def test_the_attributes_on_the_page_exist():
    tables = re.findall(r"^\| class \| main attributes \|\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    assert tables
    for row in "".join(tables).splitlines():
        name, *attributes = re.findall(r"`(\w+)`", row)
        assert set(attributes) <= {*fields_of(CLASSES[name]), *methods_of(CLASSES[name])}, name


def test_no_page_imports_a_private_module():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        examples = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        if page.name != "architecture.md":
            assert set(re.findall(r"\btuner\.(\w+)", "".join(examples))) <= set(tuner.__all__), page.name


def measures(example):
    return "tuner.tune(" in example or "tuner.prove(" in example


@pytest.mark.slow
@pytest.mark.parametrize("example", [each for each in EXAMPLES if not measures(each)], ids=lambda _: "example")
def test_an_example_runs_on_a_stored_session(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tuner.import_session(ROOT / "tests/support/fixtures/version-1.gguf-session")
    exec(example, {})
    assert capsys.readouterr().out
