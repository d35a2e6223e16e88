"""Runs a probe's plan."""

import asyncio
import collections
import contextlib
from collections.abc import Generator
from dataclasses import dataclass, replace

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.prompts import PromptSource
from tuner.features.probe.client import Client, Ended
from tuner.features.probe.figures import Finding, ProbeReport, Round, median, whole
from tuner.features.probe.opening import back_off, check_access, open_server
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.plan import LISTENER_FACTOR, Plan, Step, make_plan
from tuner.features.probe.replies import Reply
from tuner.features.probe.report import make_report
from tuner.sessions.lock import is_serving, sole_run

_UNDER_WAY = 6  # pieces of a reply, after which the long prompt is sent
_HEAD_START = 0.1  # of the long prompt's own time, so that the server has begun on it when the newcomer arrives
_BRIEF_TOKENS = 2  # for replies of which only the first token matters


@dataclass(frozen=True)
class Progress:
    doing: str  # next; empty at the end
    report: ProbeReport  # so far


def probe(options: ProbeOptions, control: Control | None = None) -> ProbeReport:
    """Finds out whether a server batches. A probe that is stopped or cut short reports what it has."""
    return collections.deque(run_plan(make_plan(options), control or Control()), 1)[0].report


def run_plan(plan: Plan, control: Control) -> Generator[Progress, None, None]:
    with contextlib.nullcontext() if is_serving() else sole_run():  # the Run button's server may be probed
        yield from _Sweep(plan, control).run()


class _Sweep:
    def __init__(self, plan: Plan, control: Control) -> None:
        self._plan, self._prompts = plan, PromptSource()
        self._client = Client(plan.address, plan.options.max_requests, plan.options.timeout, control)
        self._done: list[tuple[Step, Round]] = []
        self._caveats: list[Finding] = []
        self._most_users = plan.options.users

    def run(self) -> Generator[Progress, None, None]:
        yield self._progress("Warming up")
        try:
            open_server(self._client, self._plan.options.model, self._prompts)
            for planned in self._plan.steps:
                if step := self._feasible(planned):
                    yield self._progress(step.describe())
                    self._take(step)
        except (Ended, JobError) as reason:
            if not self._done:
                raise JobError(str(reason)) from None
            self._caveats.append(Finding("cut-short", f"{reason} The rest of the plan was not run.", "caveat"))
        yield self._progress("")

    def _progress(self, doing: str) -> Progress:
        return Progress(doing, make_report(self._client, self._done, self._caveats))

    def _alone(self) -> dict[int, list[Reply]]:
        """The whole replies to a lone user, by the length of the prompt."""
        found: dict[int, list[Reply]] = collections.defaultdict(list)
        for step, replies in self._done:
            if step.users == 1 and whole([replies]):
                found[step.prompt_tokens] += replies
        return found

    def _feasible(self, step: Step) -> Step | None:
        """Leaves out what the server has shown that it will not take."""
        lengths = self._alone()
        if step.users > self._most_users:
            return None
        if step.kind != "together":
            return replace(step, prompt_tokens=max(lengths)) if lengths else None
        is_short = step.prompt_tokens == self._plan.short_prompt
        return step if step.users == 1 or is_short or step.prompt_tokens in lengths else None

    def _take(self, step: Step) -> None:
        client = self._client
        replies = client.run(lambda: self._send(step), step.users)
        is_lost = step.users == 1 and replies[0].outcome in ("dropped", "garbled", "cut off")
        try:
            if (_was_limited(replies) or is_lost) and client.sent + step.users <= client.cap:
                # The whole round again, since a request that is retried alone would meet an idle server.
                back_off(client, replies)
                if _was_limited(replies):
                    self._note("rate-limit", "The server turned requests away (429 or 503). They were sent again.")
                replies = client.run(lambda: self._send(step), step.users)
        finally:
            self._done.append((step, replies))
        if _was_limited(replies):
            if step.users == 1:
                raise Ended("The server keeps turning requests away (429 or 503). Try again when it is less busy.")
            self._most_users = step.users - 1
            self._note("user-limit", "It turned some away again, so that many at once were not tried any more.")
            back_off(client, replies)
        elif not whole([replies]):
            check_access(client, replies[0])
            if step.users == 1 and step.prompt_tokens > self._plan.short_prompt:
                self._note("too-long", "A long prompt failed even alone. It may not fit the server's context.")

    def _note(self, name: str, text: str) -> None:
        if (finding := Finding(name, text, "caveat")) not in self._caveats:
            self._caveats.append(finding)

    async def _send(self, step: Step) -> Round:
        ask, prompt, tokens = self._client.ask, self._prompts.text_of_tokens, self._plan.options.gen_tokens
        if step.kind == "together":
            prompts = [prompt(step.prompt_tokens) for _ in range(step.users)]
            return await asyncio.gather(*(ask(each, tokens) for each in prompts))
        short, long = prompt(self._plan.short_prompt), prompt(step.prompt_tokens)
        if step.kind == "wait":
            reading = median(reply.first_token_seconds for reply in self._alone()[step.prompt_tokens]) or 0
            ahead = asyncio.create_task(ask(long, _BRIEF_TOKENS))
            await asyncio.sleep(_HEAD_START * reading)
            return [await ask(short, _BRIEF_TOKENS), await ahead]
        under_way = asyncio.Event()
        listener = asyncio.create_task(
            ask(short, LISTENER_FACTOR * tokens, lambda pieces: under_way.set() if pieces >= _UNDER_WAY else None)
        )
        listener.add_done_callback(lambda _: under_way.set())
        await under_way.wait()
        intruders = [] if listener.done() else [await ask(long, _BRIEF_TOKENS)]
        return [await listener, *intruders]


def _was_limited(replies: Round) -> bool:
    return any(reply.outcome == "rate limited" for reply in replies)
