"""What an exported command does before it starts: it insists on its secrets, and sets or unsets its variables.

Names and values are plain words, which sorting the flags has made sure of, so they need no quoting.
"""

from collections.abc import Mapping, Sequence


def _plea(name: str) -> str:
    return f"Set {name} first. The server is not started without it."


def for_bash(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f'export {name}="${{{name}:?{_plea(name)}}}"' for name in secrets]
    return checks + [f"export {name}={value}" if value else f"unset {name}" for name, value in environment.items()]


def for_powershell(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f"if (-not $env:{name}) {{ throw '{_plea(name)}' }}" for name in secrets]
    return checks + [f"$env:{name} = " + (f"'{value}'" if value else "$null") for name, value in environment.items()]


def for_cmd_prompt(environment: Mapping[str, str], secrets: Sequence[str]) -> str:
    """The last `else` takes all the rest of the line."""
    checks = "".join(f"if not defined {name} (echo {_plea(name)}) else " for name in secrets)
    return checks + "".join(f'set "{name}={value}" & ' for name, value in environment.items())


def for_cmd_script(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f"if not defined {name} (echo {_plea(name)}& pause & exit /b 1)" for name in secrets]
    return checks + [f'set "{name}={value}"' for name, value in environment.items()]
