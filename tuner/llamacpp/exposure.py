"""Who can reach the server that an exported command starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.llamacpp.catalogue import SECRETS, Option, last_values, options_of
from tuner.llamacpp.fixed_flags import LOCAL_PAGES_ONLY
from tuner.llamacpp.hidden import variable_options
from tuner.records.setup import Setup

_LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|::1|.*\.sock")
_KEY = SECRETS["--api-key"]
_PAGES_NOTE = (
    "The export gains --cors-origins localhost, so that web pages in your browser cannot use the server. "
    "For a web front end or a proxy of your own, give --cors-origins with its address."
)


def local_pages_only(options: Sequence[Option], accepted: Mapping[str, bool]) -> tuple[str, ...]:
    """The flags that keep other sites' pages out, unless the user has chosen origins or the build cannot."""
    flag = LOCAL_PAGES_ONLY[0]
    return LOCAL_PAGES_ONLY if flag in accepted and flag not in last_values(options) else ()


def guarded(setup: Setup, configured: Sequence[Option]) -> Setup:
    """With a safeguard for an export that listens on loopback, or a warning for one that is open to anybody."""
    fixed, accepted = setup.fixed, setup.engine.dialect.flags
    options = [*configured, *variable_options().values(), *options_of(fixed.export_only, accepted)]
    given = last_values(options)
    host = given.get("--host", "localhost")
    if all(map(_LOOPBACK.fullmatch, host.split(","))):
        safeguards = () if "--connect" in given else local_pages_only(options, accepted)
        if not safeguards:
            return setup
        translations = *fixed.translations, _PAGES_NOTE
        return replace(setup, fixed=replace(fixed, safeguards=safeguards, translations=translations))
    if _KEY in fixed.secrets or given.keys() & {"--api-key", "--api-key-file"}:
        return setup
    if any(f"--host {host} and no key" in warning for warning in setup.warnings):  # the pasted command's own
        return setup
    warning = f"With --host {host} and no key, anyone who reaches the port can use the server. Set {_KEY} first."
    return replace(setup, warnings=(*setup.warnings, warning))
