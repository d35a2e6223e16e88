"""Errors that are meant for the user: one line that names the cause and the remedy."""


class TunerError(Exception):
    """The base of InputError and JobError. Its message can be shown to a user as it is."""


class InputError(TunerError):
    """What the user gave cannot be used. The command line exits with 2."""


class TooLongError(InputError):
    """What the user gave is of the right kind, but past a stated limit."""


class JobError(TunerError):
    """The input was fine, but the work failed. The command line exits with 1."""


def require_within(what: str, value: int | None, least: int, most: int, unit: str = "") -> None:
    """Raise InputError if a value is given and lies outside the limits. `unit` follows the upper limit as it is."""
    if value is not None and not least <= value <= most:
        raise InputError(f"{what} cannot be {value:,}. Give a number from {least:,} to {most:,}{unit}.")
