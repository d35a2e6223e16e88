"""The first requests. They find the API, the model and the fields that this server takes, and warm it up."""

import asyncio
import re
from collections.abc import Sequence

from tuner.core.errors import InputError, JobError
from tuner.engines.prompts import LONG_SAMPLE_WORDS, SHORT_SAMPLE_WORDS, PromptSource
from tuner.features.probe.client import Client, Ended
from tuner.features.probe.options import KEY_VARIABLE
from tuner.features.probe.replies import Reply, parse_json, value_at

_WARM_UP_TOKENS = 8
_ATTEMPTS = 3  # for faults that may pass
_USUAL_WAIT, _LONGEST_WAIT = 2.0, 60.0
_MODELS_NAMED = 12
_PASSING = ("rate limited", "dropped")
# Given up in this order when a server refuses a request without naming a field.
_FIELD_GROUPS = ({"cache_prompt", "ignore_eos", "min_tokens"}, {"stream_options"})


def open_server(client: Client, model: str | None, prompts: PromptSource) -> None:
    models = _listed_models(client)
    if not model and len(models) > 1:
        names = ", ".join(client.address.clean(name, 80) for name in models[:_MODELS_NAMED])
        more = f" and {len(models) - _MODELS_NAMED} more" * (len(models) > _MODELS_NAMED)
        raise InputError(f"The server has several models. Name one (--model): {names}{more}.")
    client.model = model or (models[0] if models else "default")
    first = _negotiate(client, prompts, [client.base] if models else client.address.bases, bool(model or models))
    second = _warm_up(client, prompts, LONG_SAMPLE_WORDS)
    client.names_finish = bool(first.finish_reason)
    prompts.calibrate(first.prompt_tokens, second.prompt_tokens)


def back_off(client: Client, replies: Sequence[Reply]) -> None:
    """Waits for as long as a server that turned requests away has asked."""
    waits = [_USUAL_WAIT if r.retry_after is None else r.retry_after for r in replies if r.outcome == "rate limited"]
    if (seconds := max(waits, default=0)) > _LONGEST_WAIT:
        raise Ended(f"The server limits requests (429), and asks for a wait of {seconds:,.0f} s. Try again then.")
    client.run(lambda: asyncio.sleep(seconds), 0)


def failure_text(client: Client, reply: Reply) -> str:
    """What became of a request, to follow "was" or "were"."""
    causes = [f"HTTP {reply.status}" if reply.status >= 300 else "", client.address.clean(reply.detail)]
    return f"{reply.outcome} ({': '.join(filter(None, causes))})" if any(causes) else reply.outcome


def check_access(client: Client, reply: Reply) -> None:
    """Raises for what no other request could mend. A 401's own words are left out, as they may quote the key."""
    address = client.address
    if reply.outcome == "unreachable":
        is_tls = address.url.scheme == "https" and "SSL" in reply.detail
        raise JobError(
            f"No secure connection to {address.shown} can be made ({address.clean(reply.detail)}). Try http:// if it "
            "has no TLS, or name its certificate authority's file in SSL_CERT_FILE."
            if is_tls
            else f"Nothing answers at {address.shown}. Check that the server runs, and its address and port."
        )
    if reply.outcome == "timed out":
        raise JobError(f"{address.shown} sent {reply.detail}. Check the server, or allow it longer (--timeout).")
    if reply.status in (401, 403):
        problem = f"refused {address.key_source}" if address.key_source else "wants a key"
        raise JobError(
            f"The server {problem} (HTTP {reply.status}). Put a valid key in the environment variable {KEY_VARIABLE}, "
            "or name another variable (--key-env)."
        )
    if 300 <= reply.status < 400:
        raise JobError(
            f"{address.shown} redirects (HTTP {reply.status}), and the probe talks only to the address that it is "
            "given. Give the final one, which often begins with https://."
        )


def _listed_models(client: Client) -> list[str]:
    for base in client.address.bases:
        client.base = base
        for _ in range(_ATTEMPTS):
            reply, body = client.run(client.list_models, 1)
            if reply.outcome != "rate limited":
                break
            back_off(client, [reply])
        if reply.status not in (401, 403):  # a key may be allowed to generate, but not to list
            check_access(client, reply)
        if isinstance(listed := value_at(parse_json(body), "data"), list):
            return list(dict.fromkeys(name for each in listed if isinstance(name := value_at(each, "id"), str)))
        if reply.outcome == "rate limited" or reply.status in (401, 403):
            break
    return []


def _negotiate(client: Client, prompts: PromptSource, bases: Sequence[str], knows_model: bool) -> Reply:
    failures = []
    for route in ((base, endpoint) for base in bases for endpoint in client.address.endpoints):
        (client.base, client.endpoint), client.refused_fields, client.limit_field = route, set(), "max_tokens"
        while (reply := _warm_up(client, prompts, SHORT_SAMPLE_WORDS)).outcome != "ok" and _ask_for_less(client, reply):
            pass
        if reply.outcome == "ok":
            return reply
        failures.append(reply)
        if client.sent == client.cap or reply.outcome in _PASSING:
            break
    reply = next((each for each in failures if each.status not in (404, 405)), failures[0])
    about_model = "the model's name" if knows_model else "name the model (--model)"
    remedy = f"Check that it is an OpenAI-compatible API, and {about_model}."
    if reply.outcome == "rate limited":
        remedy = "Try again when it is ready and less busy."
    raise JobError(f"{client.address.shown} gave no reply: the request was {failure_text(client, reply)}. {remedy}")


def _warm_up(client: Client, prompts: PromptSource, words: int) -> Reply:
    for attempt in range(1, _ATTEMPTS + 1):
        reply = client.run(lambda: client.ask(prompts.text_of_words(words), _WARM_UP_TOKENS), 1)
        check_access(client, reply)
        if reply.outcome not in _PASSING or attempt == _ATTEMPTS or client.sent == client.cap:
            break
        back_off(client, [reply])
    return reply


def _ask_for_less(client: Client, refusal: Reply) -> bool:
    """Gives up what the server may have objected to. False if there is nothing."""
    if refusal.outcome != "refused" or refusal.status not in (200, 400, 422, 500) or client.sent == client.cap:
        return False
    words, sent = set(re.findall(r"\w+", refusal.detail)), set(client.optional_fields(0))
    if "max_completion_tokens" in words and client.limit_field == "max_tokens":
        client.limit_field = "max_completion_tokens"
        return True
    named = words & sent
    if "stream" in named:  # only given up if nothing else is named, and then with its options
        named = named - {"stream"} or {"stream", "stream_options"}
    dropped = named or next((group & sent for group in _FIELD_GROUPS if group & sent), set())
    client.refused_fields |= dropped
    return bool(dropped)
