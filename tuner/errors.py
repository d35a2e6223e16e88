"""Errors that are meant for the user: one line that names the cause and the remedy."""


class TunerError(Exception):
    """Base of every error whose message can be shown as it is."""


class InputError(TunerError):
    """What the user gave cannot be used. The command line exits with 2."""


class JobError(TunerError):
    """The input was fine, but the work failed. The command line exits with 1."""
