"""The calls that an agent makes to its gateway."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from pydantic import ValidationError

from fedinspect.contract import PURPOSE, Contract
from fedinspect_agent.dialling import Dialler
from fedinspect_proto import federation_pb2 as wire
from fedinspect_proto.envelopes import unseal
from fedinspect_proto.errors import Disconnected, ProtocolError
from fedinspect_proto.federation_pb2_grpc import FederationStub
from fedinspect_proto.transport import chunks_of

CALL_SECONDS = 30

Code = grpc.StatusCode
BROKEN = (Code.UNAVAILABLE, Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.INTERNAL, Code.UNKNOWN)


class Refusal(ProtocolError):
    """The gateway will not take this update."""


class Superseded(Exception):
    """The round has closed, so the work in hand is no longer wanted."""


@dataclass(frozen=True)
class Offer:
    contract: Contract
    digest: str
    joined: bool
    open: bool


class Link:
    def __init__(self, home: Path) -> None:
        self.dialler = Dialler(home)
        self.admission = self.dialler.identity.membership.admission
        self.company = self.admission.name

    @property
    def stub(self) -> FederationStub:
        return self.dialler.stub()

    def offers(self) -> dict[str, Offer]:
        with self.calling():
            answer: wire.Offers = self.stub.ListTasks(wire.Nothing(), timeout=CALL_SECONDS)
        offers = {}
        for each in answer.offers:
            payload = unseal(PURPOSE, each.contract, self.admission.signing_key)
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

    def earnings(self, task: str) -> wire.Earnings:
        with self.calling():
            own: wire.Earnings = self.stub.GetEarnings(
                wire.TaskName(task=task), timeout=CALL_SECONDS
            )
        return own

    def download(self, task: str, model: str, offset: int = 0) -> Iterator[bytes]:
        request, stub = wire.ModelRequest(task=task, model=model, offset=offset), self.stub
        with self.calling():
            for chunk in stub.Download(request):
                yield chunk.data

    def upload(self, manifest: wire.Manifest, update: Path, resume: bool = False) -> None:
        with self.calling():
            if resume:
                manifest.offset = self.stub.Received(manifest, timeout=CALL_SECONDS).size
            self.stub.Upload(_parts(manifest, update))

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._meaning(error.code(), error.details() or "") from None

    def _meaning(self, code: Code, details: str) -> Exception:
        if code in BROKEN:
            self.dialler.hang_up()
            cause = self.dialler.diagnosis() or details
            return Disconnected(f"cannot reach the gateway at {self.dialler.address}: {cause}")
        match code:
            case Code.ABORTED:
                return Superseded()
            case Code.INVALID_ARGUMENT:
                return Refusal(details)
            case Code.PERMISSION_DENIED:  # the certificate has expired
                self.dialler.hang_up()
                return Disconnected(details)
            case Code.RESOURCE_EXHAUSTED:
                return Disconnected(details)
            case Code.UNIMPLEMENTED:
                return ProtocolError("the gateway does not know this call: upgrade the older side")
        return ProtocolError(details)


def _parts(manifest: wire.Manifest, update: Path) -> Iterator[wire.UpdatePart]:
    yield wire.UpdatePart(manifest=manifest)
    with update.open("rb") as file:
        file.seek(manifest.offset)
        for chunk in chunks_of(file):
            yield wire.UpdatePart(data=chunk)
