"""Errors that are meant for the user: one line that names the cause and the remedy."""


class TunerError(Exception):
    """Base of every error whose message can be shown as it is."""


class InputError(TunerError):
    """What the user gave cannot be used. The command line exits with 2."""


class JobError(TunerError):
    """The input was fine, but the work failed. The command line exits with 1."""


def require_within(what: str, value: int | None, least: int, most: int, unit: str = "") -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{what} cannot be {value:,}. Give a number from {least:,} to {most:,}{unit}.")
