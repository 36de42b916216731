"""Opening a channel to the gateway, with a certificate that is fresh, and saying why that fails."""

import logging
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from fedinspect.storage import write_whole
from fedinspect_proto import https
from fedinspect_proto.enrolment import Identity, renew
from fedinspect_proto.envelopes import private_pem
from fedinspect_proto.errors import Disconnected
from fedinspect_proto.federation_pb2_grpc import FederationStub
from fedinspect_proto.transport import CLIENT_OPTIONS, host_and_port

RENEWAL_RETRY_SECONDS = 60
DIAGNOSIS_SECONDS = 3

log = logging.getLogger(__name__)


class Dialler:
    def __init__(self, home: Path) -> None:
        self.home, self.identity = home, Identity.load(home)
        membership = self.identity.membership
        self.host = urlsplit(membership.url).hostname or ""
        self.address = host_and_port(self.host, membership.admission.grpc_port)
        self._lock = threading.Lock()
        self._stub: FederationStub | None = None
        self._renewal_pause_ends = 0.0

    def stub(self) -> FederationStub:
        """A channel that is replaced closes once its last call has ended."""
        with self._lock:
            self._renew_when_due()
            if (stub := self._stub) is None:
                stub = self._stub = FederationStub(self._channel())
            return stub

    def hang_up(self) -> None:
        """The next call dials anew, so gRPC's own backoff does not add to the agent's."""
        self._stub, self._renewal_pause_ends = None, 0.0

    def diagnosis(self) -> str | None:
        """gRPC calls most failures "Socket closed", so this shakes hands to learn the cause."""
        try:
            url, authority = f"https://{self.address}", self.identity.membership.authority
            with https.connect(url, authority) as client:
                client.head("/", timeout=DIAGNOSIS_SECONDS)
        except Disconnected as error:
            return https.diagnosis_of(error)
        return None

    def _renew_when_due(self) -> None:
        certificate = self.identity.membership.admission.certificate
        assert certificate is not None
        if time.time() < max(certificate.renew_at, self._renewal_pause_ends):
            return
        self._renewal_pause_ends = time.time() + RENEWAL_RETRY_SECONDS
        try:
            self.identity, self._stub = renew(self.home, self.identity, write_whole), None
            log.info("renewed the agent's certificate")
        except Disconnected as error:
            log.warning("cannot renew the agent's certificate yet: %s", error)

    def _channel(self) -> grpc.Channel:
        membership = self.identity.membership
        assert membership.admission.certificate is not None
        credentials = grpc.ssl_channel_credentials(
            membership.authority.encode(),
            private_pem(self.identity.key),
            membership.admission.certificate.pem.encode(),
        )
        proxy = https.proxy_for(self.host)
        route = ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
        return grpc.secure_channel(self.address, credentials, (*CLIENT_OPTIONS, route))
