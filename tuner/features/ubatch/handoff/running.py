"""Reading a prompt under one command, and generating under another."""

import contextlib
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.protocol import EngineFailure
from tuner.features.ubatch.analysis import replay_for_prompt
from tuner.features.ubatch.handoff.checks import check, expected_tokens, setup_now
from tuner.features.ubatch.handoff.choosing import Candidates
from tuner.features.ubatch.handoff.records import HandoffOptions
from tuner.features.ubatch.handoff.relay import Relay, Told
from tuner.features.ubatch.handoff.slots import Refusal, SlotEngine
from tuner.records.trials import OUTCOME_TEXT
from tuner.sessions.lock import private_folder, sole_run
from tuner.sessions.session import Session


def hand_off(session: Session, options: HandoffOptions | None = None, control: Control | None = None) -> Told[None]:
    """Yields progress, each reply as it ends, and a Handoff after each round. The last item is the result."""
    options, control = options or HandoffOptions(), control or Control()
    check(session, options)
    with sole_run(), private_folder() as folder:
        setup = setup_now(session, options.server, control)

        def candidates_for(tokens: int) -> Candidates:
            state, centre = replay_for_prompt(replace(session, setup=setup), tokens)
            state.memory.learn_room({device.name: device.free_mib for device in setup.engine.devices})
            return Candidates(state, centre)

        with contextlib.closing(SlotEngine(setup, folder)) as engine:
            relay = Relay(setup, options, engine, candidates_for, control)
            try:
                yield from relay.run(session.id, expected_tokens(session, options))
            except Refusal as refusal:
                raise JobError(f"The server would not restore the prompt again: {refusal}. Try once more.") from None
            except EngineFailure as failure:
                if failure.outcome == "stopped":
                    raise JobError(f"The handoff was stopped ({failure.detail}).") from None
                cause = f"{OUTCOME_TEXT[failure.outcome]} ({failure.detail})"
                raise JobError(f"The server failed: {cause}. Close other programs, or tune afresh.") from None
