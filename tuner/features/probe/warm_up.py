"""The first requests. They find the API, the model and the fields that this server takes, and warm it up."""

import asyncio
import itertools
import logging
import re
from collections.abc import Sequence

from tuner.core.errors import InputError, JobError
from tuner.engines.prompts import LONG_SAMPLE_WORDS, SHORT_SAMPLE_WORDS, PromptSource
from tuner.features.probe.client import Client, ProbeEnded
from tuner.features.probe.options import KEY_VARIABLE
from tuner.features.probe.replies import Reply, value_at

_LOG = logging.getLogger(__name__)
_WARM_UP_TOKENS = 8
# A request with one of these outcomes may work the next time.
_TRANSIENT_OUTCOMES = ("rate limited", "dropped")
_ATTEMPTS = 3
_DEFAULT_WAIT_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 60.0
_MOST_MODELS_NAMED = 12
_LONGEST_MODEL_NAME = 80
_ACCESS_DENIED_STATUSES = (401, 403)
_NO_SUCH_ROUTE_STATUSES = (404, 405)
# A server may object to a field with any of these. With 200, the error comes inside the stream.
_BAD_FIELD_STATUSES = (200, 400, 422, 500)
# These are given up in this order when a server refuses a request without naming a field.
_FIELD_GROUPS = ({"cache_prompt", "ignore_eos", "min_tokens"}, {"stream_options"})


def warm_up(client: Client, model: str | None, models: Sequence[str], prompts: PromptSource) -> None:
    """Set the client up for an OpenAI-compatible server, and teach `prompts` how the server counts tokens."""
    client.model = choose_model(client, model, models) or "default"

    # The path under which the models were listed is the API's.
    bases = [client.base] if models else client.address.bases
    short_reply = _find_working_request(client, prompts, bases, knows_model=bool(model or models))
    long_reply = _send_sample(client, prompts, LONG_SAMPLE_WORDS)
    client.gives_finish_reason = bool(short_reply.finish_reason)
    prompts.calibrate(short_reply.prompt_tokens, long_reply.prompt_tokens)


def choose_model(client: Client, named: str | None, models: Sequence[str]) -> str | None:
    """Return the model that the user named, or else the server's only one. Raise InputError if it has several."""
    if not named and len(models) > 1:
        raise InputError(f"The server has several models. Name one (--model): {names_text(client, models)}.")
    return named or (models[0] if models else None)


def names_text(client: Client, names: Sequence[str]) -> str:
    """Return the first few of the names that a server gave, fit to be shown."""
    text = ", ".join(client.address.clean(name, _LONGEST_MODEL_NAME) for name in names[:_MOST_MODELS_NAMED])
    if len(names) > _MOST_MODELS_NAMED:
        text += f" and {len(names) - _MOST_MODELS_NAMED} more"
    return text


def back_off(client: Client, replies: Sequence[Reply]) -> None:
    """Wait for as long as a server that turned requests away has asked."""
    waits = [
        _DEFAULT_WAIT_SECONDS if reply.retry_after is None else reply.retry_after
        for reply in replies
        if reply.outcome == "rate limited"
    ]
    seconds = max(waits, default=0)
    if seconds > _LONGEST_WAIT_SECONDS:
        raise ProbeEnded(f"The server limits requests (429), and asks for a wait of {seconds:,.0f} s. Try again then.")
    client.run(lambda: asyncio.sleep(seconds), requests=0)


def failure_text(client: Client, reply: Reply) -> str:
    """Return what became of a request, in words that follow "was" or "were"."""
    causes = []
    if reply.status >= 300:
        causes.append(f"HTTP {reply.status}")
    if detail := client.address.clean(reply.detail):
        causes.append(detail)
    return f"{reply.outcome} ({': '.join(causes)})" if causes else reply.outcome


def check_access(client: Client, reply: Reply) -> None:
    """Raise JobError for a failure that no other request could mend."""
    address = client.address
    if reply.outcome == "unreachable":
        if address.url.scheme == "https" and "SSL" in reply.detail:
            raise JobError(
                f"No secure connection to {address.shown} can be made ({address.clean(reply.detail)}). Try http:// if "
                "it has no TLS, or name its certificate authority's file in SSL_CERT_FILE."
            )
        raise JobError(f"Nothing answers at {address.shown}. Check that the server runs, and its address and port.")
    if reply.outcome == "timed out":
        raise JobError(f"{address.shown} sent {reply.detail}. Check the server, or allow it longer (--timeout).")
    if reply.status in _ACCESS_DENIED_STATUSES:
        # The server's own words are left out, as they may quote the key.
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


def listed_models(client: Client) -> list[str]:
    """Return the models' names, or none if the server does not list them. The client keeps the path that worked."""
    for base in client.address.bases:
        client.base = base
        for _ in range(_ATTEMPTS):
            reply, listing = client.read_json("/models")
            _LOG.debug("The list of models from %s: HTTP %d, %s", client.address.shown, reply.status, reply.outcome)
            if reply.outcome != "rate limited":
                break
            back_off(client, [reply])
        is_denied = reply.status in _ACCESS_DENIED_STATUSES
        if not is_denied:  # A key may be allowed to generate, but not to list.
            check_access(client, reply)
        entries = value_at(listing, "data")
        if isinstance(entries, list):
            names = [value_at(entry, "id") for entry in entries]
            return list(dict.fromkeys(name for name in names if isinstance(name, str)))
        if is_denied or reply.outcome == "rate limited":
            break
    return []


def _find_working_request(client: Client, prompts: PromptSource, bases: Sequence[str], knows_model: bool) -> Reply:
    """Try each path and endpoint, with fewer and fewer fields, and return the first good reply."""
    failures = []
    for base, endpoint in itertools.product(bases, client.address.endpoints):
        client.base = base
        client.endpoint = endpoint
        client.refused_fields = set()
        client.limit_field = "max_tokens"
        reply = _send_sample(client, prompts, SHORT_SAMPLE_WORDS)
        while _drop_refused_fields(client, reply):
            reply = _send_sample(client, prompts, SHORT_SAMPLE_WORDS)
        if reply.outcome == "ok":
            return reply
        failures.append(reply)
        if client.is_at_cap or reply.outcome in _TRANSIENT_OUTCOMES:
            break

    # The answer of a route that exists says the most.
    reply = next((failure for failure in failures if failure.status not in _NO_SUCH_ROUTE_STATUSES), failures[0])
    if reply.outcome == "rate limited":
        remedy = "Try again when it is ready and less busy."
    elif knows_model:
        remedy = "Check that it is an OpenAI-compatible API or Triton's HTTP port, and the model's name."
    else:
        remedy = "Check that it is an OpenAI-compatible API or Triton's HTTP port, and name the model (--model)."
    raise JobError(f"{client.address.shown} gave no reply: the request was {failure_text(client, reply)}. {remedy}")


def _send_sample(client: Client, prompts: PromptSource, words: int) -> Reply:
    """Send a prompt of that many words, and try again after a transient failure."""
    for attempt in range(1, _ATTEMPTS + 1):
        reply = client.run(lambda: client.ask(prompts.text_of_words(words), _WARM_UP_TOKENS), requests=1)
        _LOG.debug("A warm-up on %s: HTTP %d, %s", client.endpoint, reply.status, reply.outcome)
        check_access(client, reply)
        if reply.outcome not in _TRANSIENT_OUTCOMES or attempt == _ATTEMPTS or client.is_at_cap:
            break
        back_off(client, [reply])
    return reply


def _drop_refused_fields(client: Client, reply: Reply) -> bool:
    """Give up the fields that the server may have objected to. Return whether another try is worth it."""
    if reply.outcome != "refused" or reply.status not in _BAD_FIELD_STATUSES or client.is_at_cap:
        return False
    words_in_error = set(re.findall(r"\w+", reply.detail))
    if "max_completion_tokens" in words_in_error and client.limit_field == "max_tokens":
        client.limit_field = "max_completion_tokens"
        return True

    sent_fields = set(client.optional_fields(0))
    named_fields = words_in_error & sent_fields
    if named_fields == {"stream"}:
        dropped = {"stream", "stream_options"}
    elif named_fields:
        dropped = named_fields - {"stream"}  # Streaming is given up only when nothing else is named.
    else:
        dropped = next((group & sent_fields for group in _FIELD_GROUPS if group & sent_fields), set())
    client.refused_fields |= dropped
    return bool(dropped)
