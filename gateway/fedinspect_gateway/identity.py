"""The certificate that both ports show. It is made at each start, and renewed while they serve."""

import asyncio
import logging
import ssl
import tempfile
from datetime import timedelta
from typing import Any

import grpc

from fedinspect_gateway.authority import RENEWAL_AGE, Authority
from fedinspect_proto.envelopes import new_key, private_pem
from fedinspect_proto.https import LOOPBACK

LONGEST_PAUSE = timedelta(days=1)

log = logging.getLogger(__name__)


class ServerIdentity:
    def __init__(self, authority: Authority, host: str, life: timedelta) -> None:
        self.authority, self.host, self.life = authority, host, life
        self.for_https = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.unfetched: list[grpc.ServerCertificateConfiguration] = []
        self._renew()

    def for_grpc(self) -> grpc.ServerCredentials:
        def fetch() -> Any:
            """Asked at each handshake. None keeps the certificate in use."""
            return self.unfetched.pop() if self.unfetched else None

        return grpc.dynamic_ssl_server_credentials(self.unfetched.pop(), fetch, True)

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(min(RENEWAL_AGE * self.life, LONGEST_PAUSE).total_seconds())
            try:
                self._renew()
            except OSError as error:
                log.error("cannot renew the gateway's certificate: %s", error)

    def _renew(self) -> None:
        key, authority = new_key(), self.authority
        pem = authority.for_server([self.host, *LOOPBACK], key.public_key(), self.life).encode()
        self.unfetched[:] = [
            grpc.ssl_server_certificate_configuration(
                [(private_pem(key), pem)], authority.certificate.encode()
            )
        ]
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
            file.write(private_pem(key) + pem)
            self.for_https.load_cert_chain(file.name)
