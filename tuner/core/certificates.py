"""Whom we trust at an https address."""

import os
import ssl

import certifi
import truststore

from tuner.core.errors import InputError


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificates, and SSL_CERT_FILE's or else Mozilla's.

    A company's own certificates are only in the system's store. Python's OpenSSL cannot be left to find that, since in
    the installers it looks where the machine that built it kept them.
    """
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    file = os.environ.get("SSL_CERT_FILE") or certifi.where()
    try:
        context.load_verify_locations(file, os.environ.get("SSL_CERT_DIR") or None)
    except OSError:
        raise InputError(f"No certificates can be read from {file}. Correct SSL_CERT_FILE, or unset it.") from None
    return context
