"""Where the probe's requests go, and with which credentials. No message here repeats what the user gave."""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import httpx

from tuner.core.errors import InputError
from tuner.core.text import printable
from tuner.features.probe.options import KEY_VARIABLE

CHAT, TEXT = "/chat/completions", "/completions"
_OPENAI_KEY, _OPENAI_HOST = "OPENAI_API_KEY", "api.openai.com"
_EXAMPLE = "Give its host and port, as in localhost:8080, or its URL, as in https://example.com/v1."
_LONGEST = 2000
_QUOTES = "\"'`<>“”‘’\ufeff\u200b"  # noqa: RUF001
# What people copy from a browser or a manual, beside the two endpoints that are used.
_OTHER_PAGE = re.compile(r"/(models|completion|responses|embeddings|health|docs|index\.html|api/(chat|generate|tags))$")
_VERSIONED = re.compile(r"/v\d+\w*$")
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=[^/]*\d)[^/]{20,}")
_KEY_IN_QUERY = re.compile(r"(key|token|secret|password|auth)\w*=[^&]", re.IGNORECASE)
_TELLING_PART = 8  # servers quote a key's beginning or end


@dataclass(frozen=True)
class Address:
    shown: str  # without credentials
    url: httpx.URL = field(repr=False)  # its query is sent, and may hold a secret
    bases: tuple[str, ...] = field(repr=False)  # the paths under which the API may lie, likeliest first
    endpoints: tuple[str, ...]
    key_source: str  # in words; empty without credentials
    authorisation: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @property
    def exposes_key(self) -> bool:
        has_key = bool(self.authorisation or _KEY_IN_QUERY.search(self.url.query.decode()))
        return has_key and self.url.scheme == "http" and not _is_loopback(self.url.host)

    def clean(self, text: str, longest: int = 200) -> str:
        """A server's words as one short line, without control characters or any telling part of a secret."""
        text = printable(text[: 10 * longest])
        for secret in self.secrets:
            if len(secret) < _TELLING_PART:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "[hidden]", text)
            else:
                parts = {re.escape(secret[at : at + _TELLING_PART]) for at in range(len(secret) - _TELLING_PART + 1)}
                text = text.replace(secret, "[hidden]")
                text = re.sub(rf"(?<!\S)\S*?(?:{'|'.join(parts)})\S*", "[hidden]", text)
        text = " ".join(text.split())
        return text if len(text) <= longest else text[:longest] + "…"


def read_address(text: str, key_variable: str | None = None) -> Address:
    url = _url(text)
    path = re.sub("/+", "/", url.raw_path.decode().partition("?")[0]).rstrip("/")
    if named := next((endpoint for endpoint in (CHAT, TEXT) if path.endswith(endpoint)), None):
        bases: tuple[str, ...] = (path.removesuffix(named),)
    else:
        path = _OTHER_PAGE.sub("", path)
        bases = (path,) if _VERSIONED.search(path) else (f"{path}/v1", path)
    secrets = [url.username, url.password, *url.userinfo.decode().split(":"), *_TOKEN_IN_PATH.findall(path)]
    for pair in url.query.decode().split("&"):
        secrets += [value := pair.split("=", 1)[-1], unquote(value)]
    if url.userinfo and not key_variable:
        token = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        source, authorisation = "the name and password in the address", f"Basic {token}"
    elif variable := key_variable or _usual_variable(url.host):
        token = _key(variable)
        source, authorisation = f"the key in {variable}", f"Bearer {token}"
    else:
        token = source = authorisation = ""
    return Address(
        shown=f"{url.scheme}://{url.netloc.decode()}{_TOKEN_IN_PATH.sub('…', bases[0])}",
        url=url.copy_with(userinfo=b"", fragment=None),
        bases=bases,
        endpoints=(TEXT, CHAT) if named == TEXT else (CHAT, TEXT),
        key_source=source,
        authorisation=authorisation,
        secrets=tuple(sorted(filter(None, {token, *secrets}), key=len, reverse=True)),
    )


def _url(text: str) -> httpx.URL:
    text = text.strip().strip(_QUOTES).strip()
    if not text:
        raise InputError(f"No server is named. {_EXAMPLE}")
    unreadable = InputError(f"That is not a server's address. {_EXAMPLE}")
    scheme, rest = text.split("://", 1) if re.match(r"[a-zA-Z][\w+.-]*://", text) else ("", text.removeprefix("//"))
    if len(text) > _LONGEST or scheme.lower() not in ("", "http", "https") or re.search(r"[\s\\]", text):
        raise unreadable
    if re.search("[/?#].*@", rest):  # else a part of the password would pass for the host
        raise InputError("The address has an @ after its host. In a password, write / as %2F, ? as %3F and # as %23.")
    try:
        url = httpx.URL(f"{scheme or 'x'}://{rest}")  # an unknown scheme keeps any port
        is_named = _ip(url.host) or re.fullmatch(r"([\w-]{1,63}\.)*(?!\d|https?$)[\w-]{1,63}\.?", url.host)
        if not is_named or not 0 < (80 if url.port is None else url.port) < 65536:
            raise unreadable
        if (ip := _ip(url.host)) and ip.is_unspecified:  # as a server prints it; not every system connects to that
            url = url.copy_with(host="127.0.0.1" if ip.version == 4 else "::1")
        is_public = "." in url.host and not ip and not url.host.endswith((".local", ".lan", ".internal", ".localhost"))
        is_secure = url.port == 443 or (url.port is None and is_public)
        return url if scheme else url.copy_with(scheme="https" if is_secure else "http")
    except (httpx.InvalidURL, ValueError):
        raise unreadable from None


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return host == "localhost" or bool((ip := _ip(host)) and ip.is_loopback)


def _usual_variable(host: str) -> str | None:
    """A key that was set for OpenAI goes nowhere else unasked, not even to a port of this machine."""
    names = (KEY_VARIABLE, _OPENAI_KEY) if host == _OPENAI_HOST else (KEY_VARIABLE,)
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def _key(variable: str) -> str:
    is_a_name = re.fullmatch(r"\w+", variable, re.ASCII)
    key = os.environ.get(variable, "").strip().strip(_QUOTES).removeprefix("Bearer ") if is_a_name else ""
    if not key:
        raise InputError("The key's environment variable is not set. Set it, and give its name, not the key itself.")
    if not re.fullmatch(r"[ -~]*[!-~]", key):
        raise InputError(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key
