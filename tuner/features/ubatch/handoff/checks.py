"""Whether a handoff may run here. Bad input is refused before any server starts."""

from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import InputError, require_within
from tuner.engines.remote import addresses_for
from tuner.engines.surveying import survey
from tuner.features.ubatch.handoff.records import HandoffOptions
from tuner.llamacpp.variables import harmless_variables
from tuner.records.engine_info import Ability
from tuner.records.setup import Setup
from tuner.sessions.acceptance import require_acceptance
from tuner.sessions.compatibility import changes_since, model_change, named_server
from tuner.sessions.session import Session

LEAST_ROOM = 16  # tokens after the prompt, in which generation is timed
_MOST_REPLIES, _MOST_ROUNDS = 1000, 20
_LONGEST_TOKEN = 64  # characters, on average over a whole prompt
_USUAL_TOKEN = 3.5  # bytes


def check(session: Session, options: HandoffOptions) -> None:
    longest, prompt = session.setup.workload.ctx - LEAST_ROOM, options.prompt
    require_within("The prompt's length", options.prompt_tokens, 2, longest)
    require_within("A reply's length", options.gen_tokens, 1, session.setup.workload.ctx)
    require_within("The number of replies", options.replies, 1, _MOST_REPLIES)
    require_within("The number of rounds", options.rounds, 1, _MOST_ROUNDS)
    if prompt is not None:
        if options.prompt_tokens is not None:
            raise InputError("A prompt has its own length. Give either a prompt or a number of random tokens.")
        if not prompt.strip():
            raise InputError("The prompt is empty. Give some text, or no prompt to measure with random tokens.")
        if len(prompt) > _LONGEST_TOKEN * longest:
            raise too_long(session.setup, f"{len(prompt):,} characters")
    require_acceptance(session, options.accept)


def too_long(setup: Setup, length: str) -> InputError:
    return InputError(
        f"A prompt of {length} leaves no room for a reply in this session's context of {setup.workload.ctx:,} tokens. "
        "Shorten it, or tune with a larger --ctx."
    )


def expected_tokens(session: Session, options: HandoffOptions) -> int:
    """The reader is chosen before there is a server to count the prompt's tokens."""
    workload = session.setup.workload
    if options.prompt is not None:
        tokens = round(len(options.prompt.encode(errors="replace")) / _USUAL_TOKEN)
    else:
        tokens = options.prompt_tokens or max(request.prompt for request in workload.requests)
    return max(2, min(tokens, workload.ctx - LEAST_ROOM))


def setup_now(session: Session, server: str | None, control: Control) -> Setup:
    """The session's, with today's machine and llama-server. Another build will do, as all is measured afresh."""
    before = session.setup
    if change := model_change(before.model):
        raise InputError(f"The model file of session {session.id} {change}. Put it back, or tune afresh.")
    environment = harmless_variables(before.fixed.environment)
    found = survey(
        "server", server or named_server(before), control, addresses_for(before.options), environment=environment
    )
    program = found.engine.dialect.program
    devices = [[(device.name, device.description) for device in side.engine.devices] for side in (before, found)]
    if devices[0] != devices[1] or before.machine.cpu != found.machine.cpu:
        raise InputError(f"Session {session.id} was tuned on other hardware than {program} finds here. Tune afresh.")
    if not found.engine.dialect.can(Ability.SAVED_SLOTS):
        raise InputError(f"{program} cannot save a slot. Choose a newer llama-server with --server.")
    return replace(before, machine=found.machine, engine=found.engine, warnings=tuple(changes_since(session, found)))
