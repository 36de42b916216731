"""Calling a gateway's HTTPS port, trusting only its own certificate authority."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from fedinspect_proto.errors import Disconnected, ProtocolError

LOOPBACK = ("localhost", "127.0.0.1", "::1")

# OpenSSL's X509_V_ERR codes.
CERTIFICATE_FAULTS = {
    9: "its certificate is not valid yet: check the clocks here and at the gateway",
    10: "its certificate has expired: check the clocks here and at the gateway",
    62: "its certificate is for another host name: start the gateway with this one as --host",
    64: "its certificate is for another address: start the gateway with this one as --host",
}


def trusting(authority: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authority)


def proxy_for(host: str) -> str | None:
    """From HTTPS_PROXY and NO_PROXY, read here once so that HTTPS and gRPC agree."""
    is_local = host in LOOPBACK or re.fullmatch(r"127(\.\d+){3}", host)
    proxy = None if is_local or proxy_bypass(host) else getproxies().get("https")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@contextmanager
def connect(url: str, authority: str, token: str = "") -> Iterator[httpx2.Client]:
    """A client whose every failure is a ProtocolError of one line."""
    try:
        with httpx2.Client(
            base_url=url,
            verify=trusting(authority),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx2.Timeout(None, connect=10),
            proxy=proxy_for(urlsplit(url).hostname or ""),
            trust_env=False,
            event_hooks={"response": [_raise_refusal]},
        ) as client:
            yield client
    except httpx2.TransportError as error:
        raise Disconnected(f"cannot reach the gateway at {url}: {cause_of(error)}") from error


def cause_of(error: BaseException) -> str:
    return diagnosis_of(error) or str(error) or "the connection was cut"


def diagnosis_of(error: BaseException) -> str | None:
    link: BaseException | None = error
    while link:
        if isinstance(link, ssl.SSLCertVerificationError):
            stranger = "it is not the gateway that this machine was invited to"
            return CERTIFICATE_FAULTS.get(link.verify_code, stranger)
        if isinstance(link, ConnectionRefusedError):
            return "nothing listens there. Is it running?"
        if isinstance(link, socket.gaierror):
            return "its host name is unknown here"
        if isinstance(link, httpx2.ConnectTimeout):
            return "it does not answer. Is a firewall in the way?"
        if isinstance(link, httpx2.ProxyError):
            return f"the proxy in HTTPS_PROXY answered {link}"
        link = link.__cause__ or link.__context__
    return None


def _raise_refusal(response: httpx2.Response) -> None:
    if response.is_error:
        response.read()
        passing = response.is_server_error or response.status_code == 429
        raise (Disconnected if passing else ProtocolError)(response.text)
