"""What an exported command does before it starts: it insists on its secrets, and sets or unsets its variables.

Names and values are plain words, which sorting the flags has made sure of, so they need no quoting.
"""

import re
from collections.abc import Mapping, Sequence

LITERAL_PERCENT = "%%cd:~,%"  # at cmd's prompt: a percent sign, and then an empty expansion


def _plea(name: str) -> str:
    return f"Set {name} first. The server is not started without it."


def for_bash(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f'export {name}="${{{name}:?{_plea(name)}}}"' for name in secrets]
    return checks + [f"export {name}={value}" if value else f"unset {name}" for name, value in environment.items()]


def for_powershell(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f"if (-not $env:{name}) {{ throw '{_plea(name)}' }}" for name in secrets]
    return checks + [f"$env:{name} = " + (f"'{value}'" if value else "$null") for name, value in environment.items()]


def around_powershell(statements: Sequence[str], environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    """$env: belongs to the whole session, so it is put back afterwards. `finally` runs after Ctrl+C too."""
    if not environment:
        return [*for_powershell({}, secrets), *statements]
    saving = [f"$old_{name} = $env:{name}" for name in environment]
    restoring = "; ".join(f"$env:{name} = $old_{name}" for name in environment)
    body = "; ".join([*for_powershell(environment, ()), *statements])
    return [*for_powershell({}, secrets), *saving, f"try {{ {body} }} finally {{ {restoring} }}"]


def around_cmd_prompt(command: str, environment: Mapping[str, str], secrets: Sequence[str]) -> str:
    """The prompt has no `setlocal`, and Ctrl+C drops the rest of its line, so a second cmd holds the variables."""
    if environment:
        line = "".join(f'set "{name}={value}" & ' for name, value in environment.items()) + command
        command = "cmd /d /c " + re.sub(r'\^.|"[^"]*"|[&|<>()]', _for_second_cmd, line)
    # The last `else` takes all the rest of the line.
    return "".join(f"if not defined {name} (echo {_plea(name)}) else " for name in secrets) + command


def _for_second_cmd(found: re.Match[str]) -> str:
    """The first cmd removes one layer of carets, and expands % once."""
    if found[0].startswith('"'):
        return found[0].replace("%", LITERAL_PERCENT) if LITERAL_PERCENT in found[0] else found[0]
    return "".join(f"^{character}" for character in found[0])


def for_cmd_script(environment: Mapping[str, str], secrets: Sequence[str]) -> list[str]:
    checks = [f"if not defined {name} (echo {_plea(name)}& pause & exit /b 1)" for name in secrets]
    return checks + [f'set "{name}={value}"' for name, value in environment.items()]
