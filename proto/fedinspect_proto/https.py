"""Calling a gateway's HTTPS port, trusting only its own certificate authority."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2

from fedinspect_proto.errors import ProtocolError

LOOPBACK = ("localhost", "127.0.0.1", "::1")

# OpenSSL's X509_V_ERR codes.
CERTIFICATE_FAULTS = {
    9: "its certificate is not valid yet: check this machine's clock",
    10: "its certificate has expired: check this machine's clock, or restart the gateway",
    62: "its certificate is for another host name: start the gateway with this one as --host",
    64: "its certificate is for another address: start the gateway with this one as --host",
}


def trusting(authority: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authority)


@contextmanager
def connect(url: str, authority: str, token: str = "") -> Iterator[httpx2.Client]:
    """A client whose every failure is a ProtocolError of one line."""
    try:
        with httpx2.Client(
            base_url=url,
            verify=trusting(authority),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx2.Timeout(None, connect=10),
            trust_env=urlsplit(url).hostname not in LOOPBACK,
            event_hooks={"response": [_raise_refusal]},
        ) as client:
            yield client
    except httpx2.TransportError as error:
        raise ProtocolError(f"cannot reach the gateway at {url}: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    link: BaseException | None = error
    while link:
        if isinstance(link, ssl.SSLCertVerificationError):
            stranger = "it is not the gateway that this machine was invited to"
            return CERTIFICATE_FAULTS.get(link.verify_code, stranger)
        if isinstance(link, ConnectionRefusedError):
            return "nothing listens there. Is it running?"
        link = link.__cause__ or link.__context__
    return str(error) or "the connection was cut"


def _raise_refusal(response: httpx2.Response) -> None:
    if response.is_error:
        response.read()
        raise ProtocolError(response.text)
