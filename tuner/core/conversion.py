"""Turning what a Python program passes into the types that a dataclass declares, before anything is stored."""

import dataclasses
import functools
import numbers
import os
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tuner.core.errors import InputError

_types_of = functools.cache(typing.get_type_hints)


def convert_fields(instance: Any) -> None:
    """For the __post_init__ of a frozen dataclass. None stands for a field's default. Raises InputError."""
    kind: type = type(instance)
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if value is None and field.default is not dataclasses.MISSING:
            value = field.default
        elif value is None and field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        converted = convert(value, _types_of(kind)[field.name], f"{kind.__name__}.{field.name}")
        object.__setattr__(instance, field.name, converted)


def convert(value: object, wanted: Any, name: str) -> Any:
    """Takes paths for text, any sequence for a tuple, and whole floats and NumPy's numbers for integers."""
    try:
        return msgspec.convert(_plain(value), wanted, strict=False)
    except msgspec.ValidationError:
        # The value is not repeated, since flags may hold a key.
        raise InputError(f"{name} cannot be the {type(value).__name__} given. Give {_in_words(wanted)}.") from None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return _plain(value.tolist())
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return float(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [_plain(item) for item in value]
    return value


def _in_words(wanted: Any) -> str:
    if typing.get_origin(wanted) is typing.Literal:
        return f"one of {', '.join(typing.get_args(wanted))}"
    written = wanted.__name__ if isinstance(wanted, type) else re.sub(r"(\w+\.)+(?=\w)", "", str(wanted))
    return f"a value of the type {written}"
