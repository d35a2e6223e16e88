"""What a probe will send, settled before it starts."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.errors import InputError
from tuner.features.probe.address import Address, read_address
from tuner.features.probe.options import ProbeOptions

Kind = Literal["together", "pause", "wait"]  # like requests at once; a long prompt during a reply; or just before one

LISTENER_FACTOR = 3  # the reply that a long prompt interrupts is this much longer, so that it is still under way
FEW_USERS = 4  # enough to tell batching from a queue
_OPENING = 3  # the list of models, and two warm-ups
_LIMITS = {
    "users": ("The number of users", 2, 64),
    "prompt_tokens": ("The longest prompt", 64, 131_072),
    "gen_tokens": ("The length of a reply", 8, 2048),
    "max_requests": ("The cap on requests", 8, 1000),
    "timeout": ("The time-out", 1, 3600),
}


@dataclass(frozen=True)
class Step:
    kind: Kind
    prompt_tokens: int
    users: int
    repeat: int = 0

    def describe(self) -> str:
        prompt = f"{self.prompt_tokens:,} tokens"
        if self.kind == "together":
            return f"{self.users} at once, with prompts of {prompt}" if self.users > 1 else f"One prompt of {prompt}"
        return f"A prompt of {prompt} {'during' if self.kind == 'pause' else 'just before'} another user's reply"


@dataclass(frozen=True)
class Plan:
    options: ProbeOptions
    address: Address
    steps: tuple[Step, ...]
    left_out: int  # requests that the cap has no room for

    @property
    def requests(self) -> int:
        """If nothing has to be sent again."""
        return _OPENING + sum(step.users for step in self.steps)

    @property
    def short_prompt(self) -> int:
        return self.steps[0].prompt_tokens

    def describe(self) -> str:
        address, options = self.address, self.options
        tokens = sum(step.users * step.prompt_tokens for step in self.steps)
        parts = [
            f"At most {options.max_requests} requests go to {address.shown}, up to "
            f"{max(step.users for step in self.steps)} at once. {self.requests} are planned, with about "
            f"{round(tokens, -2):,} prompt tokens of random words, and replies of {options.gen_tokens} tokens.",
            f"The cap leaves out {self.left_out} more." if self.left_out else "",
            f"They carry {address.key_source}{', unencrypted' * address.exposes_key}." if address.key_source else "",
        ]
        return " ".join(filter(None, parts))


def make_plan(options: ProbeOptions) -> Plan:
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
    wanted, steps = _by_worth(options), []
    room = options.max_requests - _OPENING - options.max_requests // 6  # the rest is kept for retries
    for step in wanted:
        if step.users <= room:
            room -= step.users
            steps.append(step)
    # Gentlest first, so that a server's limits end the probe late. Repeats come last, so that they show any drift.
    steps.sort(key=lambda step: (step.repeat, step.kind != "together", step.prompt_tokens, step.users))
    return Plan(options, address, tuple(steps), sum(step.users for step in wanted if step not in steps))


def _by_worth(options: ProbeOptions) -> list[Step]:
    """What a low cap keeps comes first."""
    short, long = 64, options.prompt_tokens
    lengths = [length for length in (long, long // 4) if length >= 2 * short]
    few = min(FEW_USERS, options.users)
    counts = [few, options.users, *(count for count in (2, 8, 16, 32) if count < options.users)]
    steps = [Step("together", short, 1), Step("together", short, few), Step("together", short, 1, repeat=1)]
    steps += [Step("together", short, 2), Step("together", long if lengths else short, 1)]
    steps += [Step("pause", long, 2), Step("wait", long, 2)]
    steps += [Step("together", short, count) for count in counts]
    steps += [Step("together", length, count) for count in (1, few) for length in lengths]
    steps += [Step("together", short, 1, repeat=2), *(Step("together", short, count, repeat=1) for count in counts)]
    return list(dict.fromkeys(steps))
