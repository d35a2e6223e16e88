"""From a setting of the knobs to llama-server's words. Trials and exports share them, so they cannot differ."""

from tuner.commands.knobs import KNOBS, Config
from tuner.engines.info import Dialect
from tuner.setup import Setup

_TRACE = "4"  # the log level from which buffer sizes appear


def flag_for(knob: str, dialect: Dialect) -> str | None:
    """The spelling that this llama-server accepts with a value, if any."""
    return next((flag for flag in KNOBS[knob].flags if dialect.flags.get(flag)), None)


def server_argv(setup: Setup, config: Config, fit: bool = False) -> list[str]:
    """Config() gives llama-server's defaults at the user's context, with the user's fixed flags."""
    dialect, workload, explicit = setup.engine.dialect, setup.workload, config != Config()
    argv = [*dialect.start, "-m", setup.model.path, "-c", str(workload.ctx * workload.users)]
    if explicit or workload.users > 1:
        argv += ["-np", str(workload.users)]
    if explicit and "--fit" in dialect.flags:
        argv += ["--fit", "on" if fit else "off"]
    for knob, value in (config if explicit else setup.fixed.pinned).settings().items():
        argv += [flag_for(knob, dialect) or KNOBS[knob].flags[0], str(value)]
    return [*argv, *setup.fixed.kept]


def trial_argv(setup: Setup, config: Config, fit: bool = False) -> list[str]:
    argv, flags = server_argv(setup, config, fit), setup.engine.dialect.flags
    if "--cache-ram" in flags:
        argv += ["--cache-ram", "0"]  # else each new prompt first copies the last one to RAM
    if "--fit" in flags:  # earlier builds log buffer sizes anyway, and at this level every token too
        argv += ["-lv", _TRACE]
    return argv
