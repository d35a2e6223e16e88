"""Tuning from the command of a llama-server that is running now."""

from collections.abc import Generator
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.options import Options
from tuner.engines.first_launch import Stopped
from tuner.events import Event, Notice
from tuner.llamacpp.running_servers import RunningServer, is_running, wait_until_stopped
from tuner.search.preparation import checked
from tuner.tuning.runs import tune


def tune_running(
    server: RunningServer, options: Options | None = None, control: Control | None = None
) -> Generator[Event, None, None]:
    """Tune with a running server's command as the one to beat, once the user has stopped that server.

    Trials need the memory that the server holds. So this first yields a `Notice`, and waits. It never stops the server
    itself, and the budget counts from the end of the wait.

    Args:
        server: From `running_server` or `running_servers`.
        options: As for `tune`. The model and the llama-server are the running one's unless these name others.
        control: Stops the wait, or stops or pauses the run, from another thread.

    Yields:
        The notice of the wait, and then the same events as `tune`.
    """
    options = options or Options(model="")
    control = control or Control()
    command = server.command.for_tuning(server.folder)
    options = replace(options, command=command, server=options.server or server.program or None)
    checked(options, control)  # so that nobody stops a server for nothing
    if is_running(server):
        yield Notice(0.0, "info", f"Waiting for you to stop llama-server {server.describe()}. Tuning starts then.")
        if not wait_until_stopped(server, control):
            raise Stopped("Stopped while waiting. Your llama-server was left alone.")
    yield from tune(options, control)
