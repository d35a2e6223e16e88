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
from tuner.core.logs import HIDDEN
from tuner.engines.binary import ask, read_flags, start_server
from tuner.engines.loopback import free_port
from tuner.engines.process import Child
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

# The first opens a tunnel, and the second shares the port with another program.
_FLAGS_BEYOND_LOOPBACK = ("--connect", "--reuse-port")
_TUNNEL_CODE_VARIABLE = SECRETS["--connect-code"]
_KEY_FILE_VARIABLE = "LLAMA_ARG_API_KEY_FILE"
_DEFAULT_PORT_IN_HELP = re.compile(r"--port PORT[^(]{0,200}\(default: (\d{1,5})\)")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Serving:
    """The state of a running server."""

    address: str
    argv: tuple[str, ...]
    notes: tuple[str, ...]  # a sentence for each way in which it differs from the exported command
    has_key: bool
    is_ready: bool = False  # whether the model is loaded
    log: str = ""  # its last few thousand lines


def serve(session: Session, control: Control, accept: bool = False) -> Generator[Serving, None, None]:
    """Run the session's command, and yield each change of its state until `control` is stopped.

    Closing the generator ends the server too. Nothing can tune meanwhile. An imported session needs `accept`.
    """
    tuned = take_apart(session)
    require_acceptance(session, accept, argv_of(session))
    environment = _environment(tuned)
    program = tuned.start[0]
    if not shutil.which(program):
        raise InputError(f"{program} is not here. Get a llama-server on the Set up page, and tune on it.")
    with sole_server():
        has_key = tuned.has_key or KEY in environment or _KEY_FILE_VARIABLE in environment
        state = _initial_state(tuned, control, has_key)
        try:
            child = start_server(state.argv, environment)
        except OSError as error:
            raise JobError(f"{program} cannot be started: {error.strerror}.") from None
        child.is_output_private = True
        try:
            yield from _watch(child, state, control)
        finally:
            child.kill()


def _watch(child: Child, state: Serving, control: Control) -> Generator[Serving, None, None]:
    """Yield the state whenever it changes. If the server ends by itself, raise JobError."""
    # A connection that is left open would hold the port for a minute after Stop.
    limits = httpx.Limits(max_keepalive_connections=0)
    # The server's certificate, if it has one, names another host than loopback.
    with httpx.Client(trust_env=False, verify=False, timeout=1, limits=limits) as client:
        yield state
        while not control.stopped:
            if child.wait(_POLL_SECONDS) is not None:
                # A server that never took a request has seen no prompt, so the log file may say why it failed.
                child.is_output_private = state.is_ready or "listening" in child.log
                failure = failure_of(child)
                yield replace(state, is_ready=False, log=_without_keys(child.log))
                raise JobError(f"The server has stopped: {_without_keys(failure.detail)}")
            is_ready = state.is_ready or _is_ready(client, state.address)
            new_state = replace(state, is_ready=is_ready, log=_without_keys(child.log))
            if new_state != state:
                state = new_state
                yield state


def _environment(tuned: Tuned) -> dict[str, str]:
    """Return the variables that the trials had, and the user's keys."""
    required = [name for name in tuned.setup.fixed.secrets if name != _TUNNEL_CODE_VARIABLE]
    keys = {}
    for name in (*required, KEY, _KEY_FILE_VARIABLE):
        value = os.environ.get(name, "")
        if value.strip(", "):  # A list of no keys protects nothing.
            keys[name] = value
        elif name in required:
            raise InputError(f"Set {name} first, and open GGUF Tuner again. The server is not started without it.")
    return tuned.set_variables | keys


def _initial_state(tuned: Tuned, control: Control, has_key: bool) -> Serving:
    """Return the command, rewritten for loopback and a free port, with its address."""
    values = tuned.values
    notes = []
    host = values.get("--host", LOOPBACK)
    if host not in (LOOPBACK, "localhost"):
        notes.append(f"It listens on this machine only. The exported command listens on {host}.")
    if left_out := tuned.only(_FLAGS_BEYOND_LOOPBACK):
        notes.append(f"It runs without {flags_of(left_out)}.")

    usage = ask([*tuned.start, "--help"], control)
    wanted_port = _wanted_port(tuned, usage)
    port = wanted_port if wanted_port and _is_free(wanted_port) else free_port()
    if wanted_port and port != wanted_port:
        notes.append(f"Port {wanted_port} is taken, so it has another.")

    options = tuned.without(("--host", "--port", *_FLAGS_BEYOND_LOOPBACK))
    safeguards = local_pages_only([*configured_options(), *options], Dialect(tuned.start[0], read_flags(usage)))
    argv = (*tuned.start, *words_of(options), *safeguards, "--host", LOOPBACK, "--port", str(port))
    scheme = "https" if "--ssl-key-file" in values and "--ssl-cert-file" in values else "http"
    prefix = values.get("--api-prefix", "").strip("/")
    address = f"{scheme}://{LOOPBACK}:{port}/{prefix}".removesuffix("/")
    return Serving(address, argv, tuple(notes), has_key)


def _wanted_port(tuned: Tuned, usage: str) -> int | None:
    """Return the port that the command names, or else the default in the server's --help."""
    port = tuned.values.get("--port", "")
    if not port and (default := _DEFAULT_PORT_IN_HELP.search(usage)):
        port = default[1]
    return int(port) if re.fullmatch("[0-9]{1,5}", port) else None


def _is_free(port: int) -> bool:
    hosts = [LOOPBACK]
    if sys.platform != "linux":
        # Only Linux refuses loopback while another program has the port on all addresses. This socket never listens.
        hosts.append("")
    for host in hosts:
        with socket.socket() as test_socket:
            if sys.platform != "win32":
                # Without this, a server that has just stopped would hold its port for a minute.
                test_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                test_socket.bind((host, port))
            except (OSError, OverflowError):
                return False
    return True


def _is_ready(client: httpx.Client, address: str) -> bool:
    # Under --api-prefix, the key is wanted even here, but only once the model is loaded.
    with contextlib.suppress(httpx.HTTPError, httpx.InvalidURL):
        return client.get(f"{address}/health").status_code in (httpx.codes.OK, httpx.codes.UNAUTHORIZED)
    return False


def _without_keys(text: str) -> str:
    for variable in SECRETS.values():
        if secret := os.environ.get(variable):
            text = text.replace(secret, HIDDEN)
    return text
