"""What a probe will send, settled before it starts."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.errors import InputError
from tuner.features.probe.address import Address, read_address
from tuner.features.probe.options import ProbeOptions

# "together" sends like requests at once. "pause" sends a long prompt while another user's reply is under way, and
# "wait" sends one just before another user's request.
Kind = Literal["together", "pause", "wait"]

# This many users are enough to tell batching from a queue.
FEW_USERS = 4
_SHORT_PROMPT_TOKENS = 64
_FURTHER_USER_COUNTS = (2, 8, 16, 32)
# These are the list of models and the two sample prompts.
_WARM_UP_REQUESTS = 3
# Of every six requests under the cap, one is kept for retries.
_REQUESTS_PER_RETRY = 6
# Each option has its name in a message, and its lowest and highest value.
_LIMITS = {
    "users": ("The number of users", 2, 64),
    "prompt_tokens": ("The longest prompt", 64, 131_072),
    "gen_tokens": ("The length of a reply", 8, 2048),
    "max_requests": ("The cap on requests", 8, 1000),
    "timeout": ("The time-out", 1, 3600),
}


@dataclass(frozen=True)
class Step:
    """One round of requests, one for each user. `repeat` tells a later round from an earlier one just like it."""

    kind: Kind
    prompt_tokens: int
    users: int
    repeat: int = 0

    def describe(self) -> str:
        prompt = f"{self.prompt_tokens:,} tokens"
        if self.kind == "pause":
            return f"A prompt of {prompt} during another user's reply"
        if self.kind == "wait":
            return f"A prompt of {prompt} just before another user's reply"
        if self.users > 1:
            return f"{self.users} at once, with prompts of {prompt}"
        return f"One prompt of {prompt}"


@dataclass(frozen=True)
class Plan:
    options: ProbeOptions
    address: Address
    steps: tuple[Step, ...]
    left_out: int  # the requests that the cap has no room for

    @property
    def requests(self) -> int:
        """The number of requests, if none has to be sent again."""
        return _WARM_UP_REQUESTS + sum(step.users for step in self.steps)

    @property
    def short_prompt(self) -> int:
        """The length of the shortest prompt, in tokens."""
        return self.steps[0].prompt_tokens

    def describe(self) -> str:
        """Return the sentences that tell the user what will be sent, and where."""
        address = self.address
        tokens = sum(step.users * step.prompt_tokens for step in self.steps)
        text = (
            f"At most {self.options.max_requests} requests go to {address.shown}, up to {self.options.users} at once. "
        )
        if self.options.request_file:
            text += "They repeat the sample request."
        else:
            text += (
                f"{self.requests} are planned, with about {round(tokens, -2):,} prompt tokens of random words, and "
                f"replies of {self.options.gen_tokens} tokens."
            )
            if self.left_out:
                text += f" The cap leaves out {self.left_out} more."
            text += " Triton gets made-up inputs instead."
        if address.key_source and address.exposes_key:
            text += f" They carry {address.key_source}, unencrypted."
        elif address.key_source:
            text += f" They carry {address.key_source}."
        return text


def make_plan(options: ProbeOptions) -> Plan:
    """Return the most useful steps that fit under the cap. Bad options raise InputError, and nothing is sent."""
    for name, (title, low, high) in _LIMITS.items():
        if not low <= getattr(options, name) <= high:
            raise InputError(f"{title} must be from {low} to {high:,}.")
    address = read_address(options.url, options.key_env)
    if address.exposes_key and not options.allow_http:
        raise InputError(
            f"{address.shown} is not encrypted, so anyone on the way could read "
            f"{address.key_source or 'the key in the address'}. Use https://, probe without the key, "
            "or allow it with --allow-http (in the window, Allow a key over plain HTTP)."
        )

    requests_left = options.max_requests - _WARM_UP_REQUESTS - options.max_requests // _REQUESTS_PER_RETRY
    steps = []
    left_out = 0
    for step in _steps_by_priority(options):
        if step.users <= requests_left:
            requests_left -= step.users
            steps.append(step)
        else:
            left_out += step.users
    # The gentlest come first, so that a server's limits end the probe late. Repeats come last, to show any drift.
    steps.sort(key=lambda step: (step.repeat, step.kind != "together", step.prompt_tokens, step.users))
    return Plan(options, address, tuple(steps), left_out)


def _steps_by_priority(options: ProbeOptions) -> list[Step]:
    """Return every step that is worth sending, beginning with those that a low cap should keep."""
    short = _SHORT_PROMPT_TOKENS
    long = options.prompt_tokens
    longer_lengths = [length for length in (long, long // 4) if length >= 2 * short]
    few_users = min(FEW_USERS, options.users)
    user_counts = [few_users, options.users, *(users for users in _FURTHER_USER_COUNTS if users < options.users)]

    steps = [
        Step("together", short, users=1),
        Step("together", short, few_users),
        Step("together", short, users=1, repeat=1),
        Step("together", short, users=2),
        Step("together", long if longer_lengths else short, users=1),
        Step("pause", long, users=2),
        Step("wait", long, users=2),
    ]
    steps += [Step("together", short, users) for users in user_counts]
    steps += [Step("together", length, users) for users in (1, few_users) for length in longer_lengths]
    steps.append(Step("together", short, users=1, repeat=2))
    steps += [Step("together", short, users, repeat=1) for users in user_counts]
    return list(dict.fromkeys(steps))
