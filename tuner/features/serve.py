"""Running a session's command for its user, on loopback."""

import contextlib
import os
import re
import shutil
import socket
import sys
from collections.abc import Generator
from dataclasses import dataclass, replace

import httpx

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError
from tuner.engines.binary import ask, read_flags, start_server
from tuner.engines.loopback import free_port
from tuner.engines.protocol import failure_of
from tuner.exports.tuned import KEY, LOOPBACK, Tuned, argv_of, flags_of, take_apart
from tuner.llamacpp.config_files import configured_options
from tuner.llamacpp.flags import words_of
from tuner.llamacpp.network_exposure import local_pages_only
from tuner.llamacpp.secrets import SECRETS
from tuner.records.engine_info import Dialect
from tuner.sessions.acceptance import require_acceptance
from tuner.sessions.lock import sole_server
from tuner.sessions.session import Session

_BEYOND_LOOPBACK = ("--connect", "--reuse-port")  # a tunnel, and a port shared with another program
_TUNNEL_CODE = SECRETS["--connect-code"]
_DEFAULT_PORT = re.compile(r"--port PORT[^(]{0,200}\(default: (\d{1,5})\)")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Serving:
    address: str
    argv: tuple[str, ...]
    notes: tuple[str, ...]  # where it differs from the exported command
    has_key: bool
    is_ready: bool = False  # the model is loaded
    log: str = ""  # its last few thousand lines


def serve(session: Session, control: Control, accept: bool = False) -> Generator[Serving, None, None]:
    """Yields each change until `control` is stopped. Closing it ends the server too. Nothing can tune meanwhile."""
    tuned = take_apart(session)
    require_acceptance(session, accept, argv_of(session))
    environment = _environment(tuned)
    if not shutil.which(tuned.start[0]):
        raise InputError(f"{tuned.start[0]} is not here. Get a llama-server on the Set up page, and tune on it.")
    secrets = list(filter(None, map(os.environ.get, SECRETS.values())))
    # A certificate names another host. A connection left open would hold the port for a minute after Stop.
    limits = httpx.Limits(max_keepalive_connections=0)
    with sole_server(), httpx.Client(trust_env=False, verify=False, timeout=1, limits=limits) as client:
        state = _plan(tuned, control, KEY in environment or "LLAMA_ARG_API_KEY_FILE" in environment)
        try:
            child = start_server(state.argv, environment)
        except OSError as error:
            raise JobError(f"{tuned.start[0]} cannot be started: {error.strerror}.") from None
        child.is_output_private = True
        try:
            yield state
            while not control.stopped:
                failure = None
                if child.wait(_POLL_SECONDS) is not None:
                    child.is_output_private = state.is_ready or "listening" in child.log
                    failure = failure_of(child)
                is_ready = not failure and (state.is_ready or _is_ready(client, state.address))
                now = replace(state, is_ready=is_ready, log=_masked(child.log, secrets))
                if now != state:
                    yield (state := now)
                if failure:
                    raise JobError(f"The server has stopped: {_masked(failure.detail, secrets)}")
        finally:
            child.kill()


def _environment(tuned: Tuned) -> dict[str, str]:
    """The variables of a trial, and the user's keys."""
    needed = [name for name in tuned.setup.fixed.secrets if name != _TUNNEL_CODE]
    given = {name: os.environ.get(name, "") for name in (*needed, KEY, "LLAMA_ARG_API_KEY_FILE")}
    given = {name: value for name, value in given.items() if value.strip(", ")}  # a list of no keys protects nothing
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"Set {missing[0]} first, and open GGUF Tuner again. The server is not started without it.")
    return tuned.set_variables | given


def _plan(tuned: Tuned, control: Control, has_key: bool) -> Serving:
    values, notes = tuned.values, []
    if (host := values.get("--host", LOOPBACK)) not in (LOOPBACK, "localhost"):
        notes.append(f"It listens on this machine only. The exported command listens on {host}.")
    if left_out := tuned.only(_BEYOND_LOOPBACK):
        notes.append(f"It runs without {flags_of(left_out)}.")
    usage = ask([*tuned.start, "--help"], control)
    wanted = values.get("--port") or "".join(_DEFAULT_PORT.findall(usage)[:1])
    own = int(wanted) if re.fullmatch("[0-9]{1,5}", wanted) else 0
    port = own if own and _is_free(own) else free_port()
    if own and port != own:
        notes.append(f"Port {own} is taken, so it has another.")
    options = tuned.without(("--host", "--port", *_BEYOND_LOOPBACK))
    guard = local_pages_only([*configured_options(), *options], Dialect(tuned.start[0], read_flags(usage)))
    argv = *tuned.start, *words_of(options), *guard, "--host", LOOPBACK, "--port", str(port)
    scheme = "https" if {"--ssl-key-file", "--ssl-cert-file"} <= values.keys() else "http"
    prefix = values.get("--api-prefix", "").strip("/")
    address = f"{scheme}://{LOOPBACK}:{port}/{prefix}".removesuffix("/")
    return Serving(address, argv, tuple(notes), has_key or tuned.has_key)


def _is_free(port: int) -> bool:
    # Only Linux refuses loopback while another program has the port on all addresses. Neither socket listens.
    for host in (LOOPBACK,) if sys.platform == "linux" else (LOOPBACK, ""):
        with socket.socket() as probe:
            if sys.platform != "win32":  # else a server that has just stopped would hold its port for a minute
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except (OSError, OverflowError):
                return False
    return True


def _is_ready(client: httpx.Client, address: str) -> bool:
    # Under --api-prefix, the key is wanted even here, but only once the model is loaded.
    with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL):
        return client.get(f"{address}/health").status_code in (httpx.codes.OK, httpx.codes.UNAUTHORIZED)
    return False


def _masked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "****")
    return text
