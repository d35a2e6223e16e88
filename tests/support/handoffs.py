"""A saved session that a real llama-server can hand off from, without the time that tuning takes."""

from dataclasses import replace

from tests.support.simulation import Simulation
from tuner import Options, Store, events
from tuner.search.preparation import prepare


def saved_session(model, server, *flags):
    """Sampling is greedy, so the same prompt always gets the same reply."""
    flags = "--temp", "0", *flags
    options = Options(model=str(model), server=str(server), ctx=256, prompt_tokens=100, gen_tokens=8, fixed_flags=flags)
    simulation = Simulation(prepare(options))
    config = replace(simulation.defaults, threads=1, batch_threads=1)
    simulation.run(config)
    session = simulation.finish(config)
    told = [events.Started(0, session.id, session.setup), *(events.TrialEnded(1, trial) for trial in session.trials)]
    list(Store().record(event for event in [*told, events.Finished(2, session.result)]))
    return session
