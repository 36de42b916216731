"""The agent's connection to its gateway."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from pydantic import ValidationError

from fedinspect.contract import PURPOSE, Contract
from fedinspect_proto import federation_pb2 as wire
from fedinspect_proto import https
from fedinspect_proto.enrolment import Identity
from fedinspect_proto.envelopes import private_pem, unseal
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.federation_pb2_grpc import FederationStub
from fedinspect_proto.transport import CLIENT_OPTIONS, chunks_of, host_and_port

CALL_SECONDS = 30
MAX_MODEL_BYTES = 4 << 30

Code = grpc.StatusCode
PASSING = (Code.UNAVAILABLE, Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.INTERNAL)


class Disconnected(ProtocolError):
    """The gateway cannot be reached just now."""


class Superseded(Exception):
    """The round has closed, so the work in hand is no longer wanted."""


@dataclass(frozen=True)
class Offer:
    contract: Contract
    digest: str
    joined: bool
    open: bool


class Link:
    def __init__(self, identity: Identity) -> None:
        self.membership = identity.membership
        admission = self.membership.admission
        self.company = admission.name
        self.host = urlsplit(self.membership.url).hostname or ""
        self.address = host_and_port(self.host, admission.grpc_port)
        credentials = grpc.ssl_channel_credentials(
            self.membership.authority.encode(),
            private_pem(identity.key),
            admission.certificate.encode(),
        )
        proxy = ("grpc.enable_http_proxy", int(self.host not in https.LOOPBACK))
        self.channel = grpc.secure_channel(self.address, credentials, (*CLIENT_OPTIONS, proxy))
        self.stub = FederationStub(self.channel)

    def offers(self) -> dict[str, Offer]:
        with self.calling():
            answer: wire.Offers = self.stub.ListTasks(wire.Nothing(), timeout=CALL_SECONDS)
        offers = {}
        for each in answer.offers:
            payload = unseal(PURPOSE, each.contract, self.membership.admission.signing_key)
            try:
                contract = Contract.model_validate_json(payload)
            except ValidationError:
                raise ProtocolError("the gateway is newer than this agent: upgrade it") from None
            digest = hashlib.sha256(payload).hexdigest()
            offers[contract.task.name] = Offer(contract, digest, each.joined, each.open)
        return offers

    def offer(self, task: str) -> Offer:
        if offer := self.offers().get(task):
            return offer
        raise ProtocolError(f"the gateway has no task called {task!r}")

    def join(self, offer: Offer, photos: int) -> None:
        acceptance = wire.Acceptance(
            task=offer.contract.task.name, contract=offer.digest, photos=photos
        )
        with self.calling():
            self.stub.Join(acceptance, timeout=CALL_SECONDS)

    def leave(self, task: str) -> None:
        with self.calling():
            self.stub.Leave(wire.TaskName(task=task), timeout=CALL_SECONDS)

    def download(self, task: str, model: str) -> bytes:
        content = bytearray()
        with self.calling():
            for chunk in self.stub.Download(wire.ModelRequest(task=task, model=model)):
                content += chunk.data
                if len(content) > MAX_MODEL_BYTES:
                    raise ProtocolError("the gateway's model is larger than the limit of 4 GiB")
        if hashlib.sha256(content).hexdigest() != model:
            raise ProtocolError("the gateway sent a model that does not match its hash")
        return bytes(content)

    def upload(self, task: str, assignment: wire.Assignment, update: Path) -> None:
        with update.open("rb") as file, self.calling():
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            manifest = wire.Manifest(
                task=task,
                round=assignment.round,
                model=assignment.model,
                digest=digest,
                size=file.tell(),
            )
            self.stub.Upload(_parts(manifest, update))

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), error.details() or ""
            if code == Code.ABORTED:
                raise Superseded from None
            if code in PASSING:
                cause = self._diagnosis() or details
                raise Disconnected(f"cannot reach the gateway at {self.address}: {cause}") from None
            if code == Code.UNIMPLEMENTED:
                raise ProtocolError("the gateway is older than this agent: upgrade it") from None
            raise ProtocolError(details) from None

    def _diagnosis(self) -> str | None:
        """gRPC calls most failures "Socket closed", so this shakes hands to learn the cause."""
        context = https.trusting(self.membership.authority)
        context.set_alpn_protocols(["h2"])
        port = self.membership.admission.grpc_port
        try:
            with socket.create_connection((self.host, port), timeout=3) as plain:
                context.wrap_socket(plain, server_hostname=self.host).close()
        except OSError as error:
            return https.cause_of(error)
        return None


def _parts(manifest: wire.Manifest, update: Path) -> Iterator[wire.UpdatePart]:
    yield wire.UpdatePart(manifest=manifest)
    with update.open("rb") as file:
        for chunk in chunks_of(file):
            yield wire.UpdatePart(data=chunk)
