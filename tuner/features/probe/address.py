"""Where the probe's requests go, and with which credentials. No message here repeats what the user gave."""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import httpx

from tuner.core.errors import InputError
from tuner.core.text import printable
from tuner.features.probe.options import KEY_VARIABLE

CHAT_ENDPOINT = "/chat/completions"
TEXT_ENDPOINT = "/completions"

_OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
_OPENAI_HOST = "api.openai.com"
_EXAMPLE = "Give its host and port, as in localhost:8080, or its URL, as in https://example.com/v1."
_NOT_AN_ADDRESS = f"That is not a server's address. {_EXAMPLE}"
_LONGEST_ADDRESS = 2000
_HIGHEST_PORT = 65535
_HTTPS_PORT = 443
_QUOTES = "\"'`<>“”‘’\ufeff\u200b"  # noqa: RUF001
_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*(?!\d|https?$)[\w-]{1,63}\.?")
_PRIVATE_DOMAINS = (".local", ".lan", ".internal", ".localhost")
# People also copy these pages' addresses from a browser or a manual.
_OTHER_PAGE = re.compile(r"/(models|completion|responses|embeddings|health|docs|index\.html|api/(chat|generate|tags))$")
_TRITON_PAGE = re.compile(
    r"/v2/(health/(live|ready)|repository/index|models/stats"
    r"|models/(?P<model>[^/]+)(/versions/(?P<version>\d+))?(/(infer|config|stats|ready|generate|generate_stream))?)$"
)
_API_VERSION = re.compile(r"/v\d+\w*$")
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=[^/]*\d)[^/]{20,}")
_KEY_IN_QUERY = re.compile(r"(key|token|secret|password|auth)\w*=[^&]", re.IGNORECASE)
# Servers quote a key's beginning or end, so any part of a secret that is this long is hidden too.
_SECRET_PART_LENGTH = 8
_HIDDEN = "[hidden]"


@dataclass(frozen=True)
class Address:
    """A server's address, with the credentials that go to it. Only `shown` and `key_source` may be displayed."""

    shown: str
    url: httpx.URL = field(repr=False)  # its query is sent, and may hold a secret
    bases: tuple[str, ...] = field(repr=False)  # the paths under which the API may lie, likeliest first
    endpoints: tuple[str, ...]  # in the order in which they are tried
    key_source: str  # where the credentials come from, in words; empty without any
    authorisation: str = field(repr=False)  # the value of the Authorization header
    secrets: tuple[str, ...] = field(repr=False)  # longest first
    # The address of one of Triton's models names these.
    model: str = ""
    model_version: str = ""

    @property
    def exposes_key(self) -> bool:
        """Whether a key would travel to another machine unencrypted."""
        has_key = bool(self.authorisation or _KEY_IN_QUERY.search(self.url.query.decode()))
        return has_key and self.url.scheme == "http" and not _is_loopback(self.url.host)

    @property
    def key(self) -> str:
        """The key from the environment, or an empty string if there is none."""
        scheme, _, key = self.authorisation.partition(" ")
        return key if scheme == "Bearer" else ""

    def for_triton(self) -> "Address":
        """Return the address of Triton's own protocol on this server."""
        base = _API_VERSION.sub("", self.bases[0]) + "/v2"
        return replace(self, shown=_shown(self.url, base), bases=(base,))

    def clean(self, text: str, longest: int = 200) -> str:
        """Return a server's words as one short line, without control characters or any telling part of a secret."""
        # The first cut only bounds the work. The real one comes last, so that it cannot leave half of a secret.
        text = printable(text[: 10 * longest])
        for secret in self.secrets:
            text = _hide(secret, text)
        text = " ".join(text.split())
        return text if len(text) <= longest else text[:longest] + "…"


def read_address(text: str, key_variable: str | None = None) -> Address:
    """Return the address that the user typed or pasted. `key_variable` names the variable that holds the key."""
    url = _parse_url(text)
    path = re.sub("/+", "/", url.raw_path.decode().partition("?")[0]).rstrip("/")
    endpoints = (CHAT_ENDPOINT, TEXT_ENDPOINT)
    bases: tuple[str, ...]
    model = model_version = ""
    if triton_page := _TRITON_PAGE.search(path):
        path = path[: triton_page.start()] + "/v2"
        bases = (path,)
        model = unquote(triton_page["model"] or "")
        model_version = triton_page["version"] or ""
    elif path.endswith(CHAT_ENDPOINT):
        bases = (path.removesuffix(CHAT_ENDPOINT),)
    elif path.endswith(TEXT_ENDPOINT):
        bases = (path.removesuffix(TEXT_ENDPOINT),)
        endpoints = (TEXT_ENDPOINT, CHAT_ENDPOINT)
    else:
        path = _OTHER_PAGE.sub("", path)
        bases = (path,) if _API_VERSION.search(path) else (f"{path}/v1", path)

    key_source, authorisation = _credentials(url, key_variable)
    token = authorisation.partition(" ")[2]
    secrets = {token, *_secrets_in_url(url, path)} - {""}
    return Address(
        shown=_shown(url, bases[0]),
        url=url.copy_with(userinfo=b"", fragment=None),
        bases=bases,
        endpoints=endpoints,
        key_source=key_source,
        authorisation=authorisation,
        secrets=tuple(sorted(secrets, key=len, reverse=True)),
        model=model,
        model_version=model_version,
    )


def _shown(url: httpx.URL, base: str) -> str:
    return f"{url.scheme}://{url.netloc.decode()}{_TOKEN_IN_PATH.sub('…', base)}"


def _hide(secret: str, text: str) -> str:
    """Hide a short secret where it is a whole word, and every word that holds a part of a long one."""
    if len(secret) < _SECRET_PART_LENGTH:
        return re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", _HIDDEN, text)
    starts = range(len(secret) - _SECRET_PART_LENGTH + 1)
    parts = {re.escape(secret[start : start + _SECRET_PART_LENGTH]) for start in starts}
    text = text.replace(secret, _HIDDEN)
    return re.sub(rf"(?<!\S)\S*?(?:{'|'.join(parts)})\S*", _HIDDEN, text)


def _parse_url(text: str) -> httpx.URL:
    text = text.strip().strip(_QUOTES).strip()
    if not text:
        raise InputError(f"No server is named. {_EXAMPLE}")
    if re.match(r"[a-zA-Z][\w+.-]*://", text):
        scheme, _, rest = text.partition("://")
    else:
        scheme = ""
        rest = text.removeprefix("//")
    if len(text) > _LONGEST_ADDRESS or scheme.lower() not in ("", "http", "https") or re.search(r"[\s\\]", text):
        raise InputError(_NOT_AN_ADDRESS)
    if re.search("[/?#].*@", rest):  # A part of the password would pass for the host.
        raise InputError("The address has an @ after its host. In a password, write / as %2F, ? as %3F and # as %23.")

    try:
        # httpx drops a scheme's default port. A made-up scheme keeps any port, from which the real one is guessed.
        url = httpx.URL(f"{scheme or 'x'}://{rest}")
        ip = _ip_address(url.host)
        has_valid_host = ip or _HOST_NAME.fullmatch(url.host)
        has_valid_port = url.port is None or 0 < url.port <= _HIGHEST_PORT
        if not (has_valid_host and has_valid_port):
            raise InputError(_NOT_AN_ADDRESS)
        if ip and ip.is_unspecified:  # A server prints 0.0.0.0, but not every system connects to that.
            url = url.copy_with(host="127.0.0.1" if ip.version == 4 else "::1")
        return url if scheme else url.copy_with(scheme=_likely_scheme(url))
    except (httpx.InvalidURL, ValueError):
        raise InputError(_NOT_AN_ADDRESS) from None


def _likely_scheme(url: httpx.URL) -> str:
    if url.port is not None:
        return "https" if url.port == _HTTPS_PORT else "http"
    is_public = "." in url.host and not _ip_address(url.host) and not url.host.endswith(_PRIVATE_DOMAINS)
    return "https" if is_public else "http"


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    ip = _ip_address(host)
    return ip.is_loopback if ip else host == "localhost"


def _secrets_in_url(url: httpx.URL, path: str) -> list[str]:
    """Return each part of the URL that could be a secret, both as it is sent and decoded."""
    secrets = [url.username, url.password, *url.userinfo.decode().split(":"), *_TOKEN_IN_PATH.findall(path)]
    for pair in url.query.decode().split("&"):
        value = pair.split("=", 1)[-1]
        secrets += [value, unquote(value)]
    return secrets


def _credentials(url: httpx.URL, key_variable: str | None) -> tuple[str, str]:
    """Return the credentials' source in words, and the Authorization header. Both are empty without any."""
    if url.userinfo and not key_variable:
        token = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        return "the name and password in the address", f"Basic {token}"
    if variable := key_variable or _default_key_variable(url.host):
        return f"the key in {variable}", f"Bearer {_key_in(variable)}"
    return "", ""


def _default_key_variable(host: str) -> str | None:
    # A key that was set for OpenAI goes nowhere else unasked, not even to a port of this machine.
    names = (KEY_VARIABLE, _OPENAI_KEY_VARIABLE) if host == _OPENAI_HOST else (KEY_VARIABLE,)
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def _key_in(variable: str) -> str:
    key = ""
    if re.fullmatch(r"\w+", variable, re.ASCII):
        key = os.environ.get(variable, "").strip().strip(_QUOTES).removeprefix("Bearer ")
    if not key:
        raise InputError("The key's environment variable is not set. Set it, and give its name, not the key itself.")
    if not re.fullmatch(r"[ -~]*[!-~]", key):
        raise InputError(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key
