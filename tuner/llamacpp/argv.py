"""From a setting of the knobs to llama-server's words. Trials and exports share them, so they cannot differ."""

from collections.abc import Sequence

from tuner.core.knobs import KNOBS, Config
from tuner.llamacpp.fixed_flags import CPU_ONLY
from tuner.llamacpp.placement import devices_of, is_remote
from tuner.records.engine_info import Dialect
from tuner.records.setup import Setup

_TRACE = "4"  # the log level from which buffer sizes appear


def flag_for(knob: str, dialect: Dialect) -> str | None:
    """The spelling that this llama-server accepts with a value, if any."""
    return next((flag for flag in KNOBS[knob].flags if dialect.flags.get(flag)), None)


def server_argv(setup: Setup, config: Config, fit: bool = False) -> list[str]:
    """Config() gives llama-server's defaults at the user's context, with the user's fixed flags."""
    dialect, workload, explicit = setup.engine.dialect, setup.workload, config != Config()
    argv = [*dialect.start, "-m", setup.model.path, "-c", str(workload.total_ctx)]
    # A build that can use the GPU would otherwise move work there, and might not even start.
    unseen_gpu = setup.machine.gpus or setup.options.cpu_only
    if unseen_gpu and not setup.engine.devices and not (config if explicit else setup.fixed.pinned).devices:
        argv += CPU_ONLY
    if explicit and setup.yours and config == setup.yours.config:
        return [*argv, *setup.yours.flags]
    if workload.users > 1 or (explicit and not workload.has_auto_slots):
        argv += ["-np", str(workload.users)]
    # With no device seen, no layers are placed, and --fit off would put them all on any GPU that turns up.
    if explicit and "--fit" in dialect.flags and (fit or setup.engine.devices):
        argv += ["--fit", "on" if fit else "off"]
    knobs = []
    for knob, value in (config if explicit else setup.fixed.pinned).settings().items():
        knobs += [flag_for(knob, dialect) or KNOBS[knob].flags[0], str(value)]
    kept = list(setup.fixed.kept)
    needs_remotes = any(map(is_remote, devices_of(setup.engine.devices, config)))
    while "--rpc" in kept[:-1]:  # it must come before -dev, and a server that is not used should not have to be up
        at = kept.index("--rpc")
        argv += kept[at : at + 2] * needs_remotes
        del kept[at : at + 2]
    # -ncmoe adds rules like -ot's, and the first that matches wins.
    return [*argv, *kept, *knobs] if setup.fixed.overrides else [*argv, *knobs, *kept]


def export_argv(setup: Setup, config: Config, limits: Sequence[str] = ()) -> tuple[str, ...]:
    """With the flags that trials leave out, and the model named as the user named it."""
    argv, start, own = server_argv(setup, config), len(setup.engine.dialect.start), setup.options.command
    if own and own.source:
        argv[start : start + 2] = own.source
    return *argv, *limits, *setup.fixed.safeguards, *setup.fixed.export_only


def trial_argv(setup: Setup, config: Config, fit: bool = False) -> list[str]:
    argv, flags = server_argv(setup, config, fit), setup.engine.dialect.flags
    if "--fit" in flags and not (fit or setup.engine.devices or config == Config()):
        argv += ["--fit", "off"]  # it has nothing to place, and its dry run would only delay each start
    if "--cache-ram" in flags:
        argv += ["--cache-ram", "0"]  # else each new prompt first copies the last one to RAM
    if "--fit" in flags:  # earlier builds log buffer sizes anyway, and at this level every token too
        argv += ["-lv", _TRACE]
    return argv
