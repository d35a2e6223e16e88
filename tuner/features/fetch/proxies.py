"""Reaching an https address through the user's proxy.

httpx can read the variables itself, but then refuses to start if any of them is not to its taste, even one that has no
bearing on the request, such as an IPv6 range in NO_PROXY.
"""

import os
import re
import urllib.request

import httpx
from socksio import SOCKSError

from tuner.core.certificates import tls_context
from tuner.core.errors import InputError


class Transport(httpx.BaseTransport):
    """Sends each request through the proxy for https, if there is one and NO_PROXY does not name the host."""

    def __init__(self, may_use_proxy: bool) -> None:
        context = tls_context()
        self._direct = httpx.HTTPTransport(verify=context)
        self._proxied = None
        proxies = urllib.request.getproxies() if may_use_proxy else {}
        scheme = "https" if proxies.get("https") else "all"
        self._setting = _setting_for(scheme)
        if proxies.get(scheme):
            try:
                url = _proxy_url(proxies[scheme])
                proxy = httpx.Proxy(url, ssl_context=context if url.scheme == "https" else None)
            except (httpx.InvalidURL, ValueError):  # Its text may quote a password.
                raise InputError(
                    f"The proxy in {self._setting} cannot be used. Write it as http://HOST:PORT or socks5://HOST:PORT, "
                    "with any # / ? in a password as %23 %2F %3F, or unset it."
                ) from None
            self._proxied = httpx.HTTPTransport(verify=context, proxy=proxy)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if self._proxied is None or urllib.request.proxy_bypass(request.url.netloc.decode()):
            return self._direct.handle_request(request)
        try:
            return self._proxied.handle_request(request)
        except (httpx.TransportError, SOCKSError) as error:
            cause = str(error) or type(error).__name__
            raise httpx.ProxyError(f"through the proxy in {self._setting}: {cause}") from None

    def close(self) -> None:
        self._direct.close()
        if self._proxied:
            self._proxied.close()


def _proxy_url(written: str) -> httpx.URL:
    """Raises ValueError or httpx.InvalidURL for what is no address."""
    written = written.strip().strip("\"'")  # cmd's `set` keeps the quotes
    if "://" not in written:
        written = f"http://{written}"
    url = httpx.URL(re.sub("^socks://", "socks5://", written))  # GNOME writes it without a version
    if not url.host:
        raise ValueError("The proxy has no host")
    return url


def _setting_for(scheme: str) -> str:
    """Names the place that Python takes a scheme's proxy from. A variable in lower case wins."""
    for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY"):
        if os.environ.get(name):
            return name
    return "the system's settings"
