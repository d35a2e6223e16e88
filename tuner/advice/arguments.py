"""Options as Python callers give them: a Path for a string, 8.0 or a NumPy integer for 8."""

import dataclasses
import numbers
import os
from typing import Any

import msgspec

from tuner.errors import InputError


def convert_fields(options: Any) -> None:
    """Gives each field of a frozen dataclass its declared type. No message repeats a value, which may be a key."""
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        try:
            object.__setattr__(options, field.name, msgspec.convert(value, field.type, strict=False))
        except msgspec.ValidationError as error:
            raise InputError(f"{type(options).__name__}.{field.name} has the wrong type. {error}.") from None
