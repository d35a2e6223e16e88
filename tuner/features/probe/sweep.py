"""Runs a probe's plan."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Generator
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError
from tuner.engines.prompts import PromptSource
from tuner.features.probe.client import Client, ProbeEnded, StartLine
from tuner.features.probe.figures import Finding, ProbeReport, Progress, Round, median, successful
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.plan import Plan, Step, make_plan
from tuner.features.probe.replies import Reply
from tuner.features.probe.report import make_report
from tuner.features.probe.triton.sample import read_sample
from tuner.features.probe.triton.server import find_triton
from tuner.features.probe.triton.sweep import TritonSweep
from tuner.features.probe.warm_up import back_off, check_access, listed_models, warm_up
from tuner.sessions.lock import is_serving, sole_run

_LOG = logging.getLogger(__name__)
# The reply that a long prompt interrupts is this many times as long as the others, so that it is still under way.
_INTERRUPTED_REPLY_FACTOR = 3
# A reply counts as under way once this many pieces of it have come.
_UNDER_WAY_PIECES = 6
# A long prompt leads by this share of its own time, so that the server has begun on it when the newcomer arrives.
_HEAD_START_SHARE = 0.1
# This is the length of replies of which only the first token matters.
_BRIEF_REPLY_TOKENS = 2


def probe(options: ProbeOptions, control: Control | None = None) -> ProbeReport:
    """Find out whether an OpenAI-compatible server or a Triton server batches, by timing requests to it.

    Args:
        options: The server, and how much may be sent to it.
        control: Stops the probe from another thread.

    Returns:
        The verdict and the figures. A probe that is stopped or cut short reports what it has.

    Raises:
        InputError: An option is wrong, or the server has several models and none is named.
        JobError: Nothing could be timed, or another job holds this machine.
    """
    *_, last = run_plan(make_plan(options), control or Control())
    return last.report


def run_plan(plan: Plan, control: Control) -> Generator[Progress, None, None]:
    """Yield the progress before each step, and once more at the end."""
    # The Run button's server holds the machine, but may be probed.
    lock = contextlib.nullcontext() if is_serving() else sole_run()
    with lock:
        try:
            yield from _run_sweep(plan, control)
        except ProbeEnded as reason:
            raise JobError(str(reason)) from None


def _run_sweep(plan: Plan, control: Control) -> Generator[Progress, None, None]:
    """Find out which protocol the server speaks, and run the sweep for that one."""
    options = plan.options
    sample = read_sample(options.request_file) if options.request_file else None
    client = Client(plan.address, options.max_requests, options.timeout, control)
    yield Progress("Warming up", make_report(client, [], []))
    models = listed_models(client)
    if not models and (triton := find_triton(client)):
        yield from TritonSweep(client, triton, options, sample).run()
    elif sample:
        raise InputError(
            f"A sample request is for Triton's own protocol, which {plan.address.shown} does not speak. "
            "Give Triton's HTTP port, or leave the sample out."
        )
    else:
        yield from _OpenAISweep(client, plan).run(models)


class _OpenAISweep:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._plan = plan
        self._prompts = PromptSource()
        self._client = client
        self._rounds: list[tuple[Step, Round]] = []
        self._caveats: list[Finding] = []
        self._most_users = plan.options.users

    def run(self, models: list[str]) -> Generator[Progress, None, None]:
        try:
            warm_up(self._client, self._plan.options.model, models, self._prompts)
            for planned in self._plan.steps:
                if step := self._feasible(planned):
                    yield self._progress(step.describe())
                    self._run_step(step)
        except (ProbeEnded, JobError) as reason:
            if not self._rounds:
                raise
            self._add_caveat("cut-short", f"{reason} The rest of the plan was not run.")
        yield self._progress("")

    def _progress(self, doing: str) -> Progress:
        return Progress(doing, make_report(self._client, self._rounds, self._caveats))

    def _add_caveat(self, name: str, text: str) -> None:
        caveat = Finding(name, text, "caveat")
        if caveat not in self._caveats:
            self._caveats.append(caveat)

    def _single_user_replies(self) -> dict[int, list[Reply]]:
        """Return the successful replies to a lone user, by the length of the prompt."""
        by_length: dict[int, list[Reply]] = collections.defaultdict(list)
        for step, replies in self._rounds:
            if step.users == 1 and successful(replies):
                by_length[step.prompt_tokens] += replies
        return by_length

    def _feasible(self, step: Step) -> Step | None:
        """Return the step, cut to what the server has shown that it takes, or None if it must be left out."""
        if step.users > self._most_users:
            return None
        working_lengths = self._single_user_replies().keys()
        if step.kind != "together":
            return replace(step, prompt_tokens=max(working_lengths)) if working_lengths else None
        if step.users == 1 or step.prompt_tokens == self._plan.short_prompt or step.prompt_tokens in working_lengths:
            return step
        return None

    def _run_step(self, step: Step) -> None:
        client = self._client
        replies = self._send_round(step)
        is_lost = step.users == 1 and replies[0].outcome in ("dropped", "garbled", "cut off")
        try:
            if (_was_rate_limited(replies) or is_lost) and client.sent + step.users <= client.cap:
                back_off(client, replies)
                if _was_rate_limited(replies):
                    self._add_caveat(
                        "rate-limit", "The server turned requests away (429 or 503). They were sent again."
                    )
                # The whole round is sent again, since a request that is retried alone would meet an idle server.
                replies = self._send_round(step)
        finally:
            self._rounds.append((step, replies))

        if _was_rate_limited(replies):
            if step.users == 1:
                raise ProbeEnded("The server keeps turning requests away (429 or 503). Try again when it is less busy.")
            self._most_users = step.users - 1
            self._add_caveat("user-limit", "It turned some away again, so that many at once were not tried any more.")
            back_off(client, replies)
        elif not successful(replies):
            check_access(client, replies[0])
            if step.users == 1 and step.prompt_tokens > self._plan.short_prompt:
                self._add_caveat("too-long", "A long prompt failed even alone. It may not fit the server's context.")

    def _send_round(self, step: Step) -> Round:
        senders = {"together": self._send_together, "pause": self._send_during_reply, "wait": self._send_before_reply}
        replies = self._client.run(lambda: senders[step.kind](step), step.users)
        _LOG.debug(
            "%s: %s", step.describe(), ", ".join(f"{reply.outcome} in {reply.seconds:.2f} s" for reply in replies)
        )
        return replies

    async def _send_together(self, step: Step) -> Round:
        prompts = [self._prompts.text_of_tokens(step.prompt_tokens) for _ in range(step.users)]
        tokens = self._plan.options.gen_tokens
        start_line = StartLine(step.users)
        return await asyncio.gather(*(self._client.ask(prompt, tokens, start_line=start_line) for prompt in prompts))

    async def _send_before_reply(self, step: Step) -> Round:
        """Send a long prompt and then a short one. Return the short one's reply, and then the long one's."""
        short_prompt = self._prompts.text_of_tokens(self._plan.short_prompt)
        long_prompt = self._prompts.text_of_tokens(step.prompt_tokens)
        replies_alone = self._single_user_replies()[step.prompt_tokens]
        reading_seconds = median(reply.first_token_seconds for reply in replies_alone) or 0
        long_request = asyncio.create_task(self._client.ask(long_prompt, _BRIEF_REPLY_TOKENS))
        await asyncio.sleep(_HEAD_START_SHARE * reading_seconds)
        short_reply = await self._client.ask(short_prompt, _BRIEF_REPLY_TOKENS)
        return [short_reply, await long_request]

    async def _send_during_reply(self, step: Step) -> Round:
        """Send a long prompt while a reply is under way. Return that reply, and the long prompt's if it was sent."""
        short_prompt = self._prompts.text_of_tokens(self._plan.short_prompt)
        long_prompt = self._prompts.text_of_tokens(step.prompt_tokens)
        under_way_or_ended = asyncio.Event()

        def on_text(pieces: int) -> None:
            if pieces >= _UNDER_WAY_PIECES:
                under_way_or_ended.set()

        tokens = _INTERRUPTED_REPLY_FACTOR * self._plan.options.gen_tokens
        short_request = asyncio.create_task(self._client.ask(short_prompt, tokens, on_text))
        short_request.add_done_callback(lambda _: under_way_or_ended.set())
        await under_way_or_ended.wait()
        if short_request.done():
            return [short_request.result()]
        long_reply = await self._client.ask(long_prompt, _BRIEF_REPLY_TOKENS)
        return [await short_request, long_reply]


def _was_rate_limited(replies: Round) -> bool:
    return any(reply.outcome == "rate limited" for reply in replies)
