"""Devices on other machines, reached through llama.cpp's RPC back end."""

import queue
import re
import socket
import threading
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.engines.binary import ask, read_devices
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.process import Environment
from tuner.engines.protocol import POLL_SECONDS
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.flags import all_values, parse
from tuner.llamacpp.placement import is_remote
from tuner.records.engine_info import Ability, EngineInfo

FLAG = "--rpc"
_ADDRESS = re.compile(r"\w[\w.-]{0,252}:(?P<port>\d{1,5})", re.ASCII)
_HIGHEST_PORT = 65535
_MOST_SERVERS = 15  # llama.cpp takes 16 devices.
_CONNECT_SECONDS = 5


def addresses_for(options: Options) -> list[str]:
    """Return the HOST:PORT of each RPC server that the fixed flags or the user's own command name."""
    own = options.command.flags if options.command else ()
    lists = all_values([*own, *parse(options.fixed_flags)], FLAG)
    addresses = [address for each in lists for address in each.split(",")]
    if len(addresses) > _MOST_SERVERS or len(set(addresses)) < len(addresses):
        raise InputError(f"{FLAG} takes up to {_MOST_SERVERS} servers, each once. Shorten the list.")
    if not all(_is_address(address) for address in addresses):
        raise InputError(f"{FLAG} needs HOST:PORT for each server, with commas between them and no spaces.")
    return addresses


def with_remote_devices(
    engine: EngineInfo, addresses: Sequence[str], control: Control | None, environment: Environment | None
) -> EngineInfo:
    """Return the engine with those servers' devices before its own, which is llama.cpp's order."""
    if not addresses:
        return engine
    if engine.kind != "server" or not engine.dialect.can(Ability.RPC):
        raise InputError(f"{FLAG} needs a llama-server that was built with RPC, as the official ones are. Choose one.")
    if cause := first_unreachable(addresses, control):
        raise InputError(f"{cause}. Start ggml-rpc-server there, or correct the address.")
    listing = ask([*engine.dialect.start, FLAG, ",".join(addresses), "--list-devices"], control, environment)
    remote_devices = tuple(device for device in read_devices(listing) if is_remote(device))
    # llama.cpp describes a remote device by its server's address.
    answering = {device.description for device in remote_devices}
    for address in addresses:
        if address not in answering:
            cause = llama_log.parse(listing).error_line or "it lists no device"
            raise InputError(
                f"{address} is not an RPC server that this llama-server can use: {cause}. "
                "Run the ggml-rpc-server of the same llama.cpp build there."
            )
    return replace(engine, devices=remote_devices + engine.devices)


def first_unreachable(addresses: Sequence[str], control: Control | None = None) -> str | None:
    """Return a sentence on the first server that takes no connection, or None if all do.

    llama.cpp itself would wait for minutes, and then abort.
    """
    # Looking up a name cannot be interrupted, so another thread does the waiting.
    answers: queue.Queue[str | None] = queue.Queue()
    threading.Thread(target=lambda: answers.put(_connect_to_each(addresses)), daemon=True).start()
    while True:
        try:
            return answers.get(timeout=POLL_SECONDS)
        except queue.Empty:
            stop_if_asked(control)


def _is_address(text: str) -> bool:
    match = _ADDRESS.fullmatch(text)
    return match is not None and 0 < int(match["port"]) <= _HIGHEST_PORT


def _connect_to_each(addresses: Sequence[str]) -> str | None:
    for address in addresses:
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            return f"The RPC server {address} cannot be reached: {cause}"
    return None
