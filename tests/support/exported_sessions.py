"""Sessions that start from a pasted command, without the wait for trials."""

import shutil
from dataclasses import replace

import tuner
from tests.support import setup_for
from tests.support.scenes import RESULT, trial_events
from tuner import Config, Options, Store, events, open_model
from tuner.llamacpp.argv import export_argv
from tuner.llamacpp.pasted import read_command
from tuner.records.setup import Survey
from tuner.search.preparation import assemble

SMALL = Config(ubatch=128, batch=256, threads=1, batch_threads=1)
AWKWARD = 'it\'s "a" $HOME 100%PATH% модель 模型 [x]* `y` \\z'


def copied(model, folder):
    folder.mkdir(parents=True)
    return shutil.copy(model, folder / "tiny model.gguf")


def session_of(model, engine, flags="", config=SMALL, variables="", **choices):
    """It is in the store. Its timings are made up."""
    command = read_command(f"{variables} llama-server -m a.gguf -c 512 {flags}").for_tuning()
    return session_for(command, model, engine, config, **choices)


def session_for(command, model, engine, config=SMALL, **choices):
    """Without a `config`, the user's own command has won."""
    options = Options(model=str(model), command=command, **choices)
    setup = assemble(options, open_model(model), Survey(setup_for(model, engine.devices).machine, engine))
    config = replace(config or setup.yours.config, **setup.fixed.pinned.settings())
    result = replace(RESULT, config=config, argv=export_argv(setup, config))
    trial = trial_events(1, setup, config=config, effective=config)
    name = f"s{len(Store().entries()):05}"
    list(Store().record(event for event in [events.Started(0, name, setup), *trial, events.Finished(20, result)]))
    return Store().load(name)


def comments_of(session, form):
    return "\n".join(line for line in tuner.export_text(session, form).splitlines() if line.startswith("#"))
