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
    """Convert each field of a frozen dataclass, from its __post_init__. None stands for the field's default."""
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
    """Return `value` as the type `wanted`, or raise an InputError that calls it `name`.

    A path will do for a string, any sequence for a tuple, and a whole float or a NumPy number for an integer.
    """
    try:
        return msgspec.convert(_to_builtins(value), wanted, strict=False)
    except msgspec.ValidationError:
        # The value is not repeated, since flags may hold a key.
        raise InputError(f"{name} cannot be the {type(value).__name__} given. Give {_describe_type(wanted)}.") from None


def _to_builtins(value: object) -> object:
    """Reduce a value to the built-in types that msgspec converts from."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return str.__str__(value)  # This gives the bare text of a subclass, such as an enum.
    if isinstance(value, Mapping):
        return {_to_builtins(key): _to_builtins(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return _to_builtins(value.tolist())
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return float(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [_to_builtins(item) for item in value]
    return value


def _describe_type(wanted: Any) -> str:
    if typing.get_origin(wanted) is typing.Literal:
        return f"one of {', '.join(typing.get_args(wanted))}"
    if isinstance(wanted, type):
        return f"a value of the type {wanted.__name__}"
    without_modules = re.sub(r"(\w+\.)+(?=\w)", "", str(wanted))
    return f"a value of the type {without_modules}"
