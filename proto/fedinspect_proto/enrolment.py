"""Joining a gateway with a one-time invitation. The member's key never leaves its machine."""

import base64
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from fedinspect_proto import https
from fedinspect_proto.envelopes import (
    Message,
    PrivateKey,
    load_private,
    new_key,
    private_pem,
    public_pem,
)
from fedinspect_proto.errors import ProtocolError

Role = Literal["company", "device"]
Save = Callable[[Path, bytes], None]
PREFIX = "fedinspect1."
ROUTE, RENEWAL_ROUTE = "/api/v1/enrol", "/api/v1/renew"


class Invitation(BaseModel, frozen=True):
    url: str
    authority: str  # the gateway's CA certificate, so that no impostor can take the token
    token: str = Field(repr=False)
    role: Role
    name: str
    task: str | None = None
    contract: str | None = None  # the digest of the task's contract

    def encoded(self) -> str:
        packed = base64.urlsafe_b64encode(self.model_dump_json().encode())
        return PREFIX + packed.decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> Self:
        # Mail programs wrap long lines.
        packed = "".join(text.split()).removeprefix(PREFIX)
        if re.match(r"fedinspect\d+\.", packed):
            raise ProtocolError("a newer fedinspect made that invitation: upgrade this one")
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(packed + "=="))
        except ValueError:
            raise ProtocolError("that is not a whole invitation: copy all of it again") from None


class Application(Message, frozen=True):
    """Signed with the key that it presents."""

    purpose = "enrolment"
    token: str = Field(repr=False)
    public_key: str


class Renewal(Message, frozen=True):
    """Signed with the company's enrolled key. A replay only gets a certificate for that key."""

    purpose = "renewal"
    company: str


class Certificate(BaseModel, frozen=True):
    pem: str
    renew_at: float


class Admission(BaseModel, frozen=True):
    name: str
    signing_key: str  # verifies the gateway's contracts and receipts
    grpc_port: int
    certificate: Certificate | None = None  # a company's, for gRPC
    password: str = Field("", repr=False)  # a device's, for MQTT


class Membership(BaseModel, frozen=True):
    url: str
    authority: str
    invitation: str  # the digest of the token that was used
    admission: Admission


@dataclass(frozen=True)
class Identity:
    key: PrivateKey
    membership: Membership

    @classmethod
    def load(cls, home: Path) -> Self:
        if not (home / "membership.json").exists():
            raise ProtocolError(f"{home} has not joined a gateway: give it an invitation first")
        membership = Membership.model_validate_json((home / "membership.json").read_bytes())
        return cls(load_private((home / "key.pem").read_bytes()), membership)


def enrol(home: Path, invitation: Invitation, role: Role, save: Save) -> bool:
    """Whether the invitation was new. A service may repeat it in its start command."""
    if invitation.role != role:
        raise ProtocolError(f"this invitation is for a {invitation.role}, not a {role}")
    used = hashlib.sha256(invitation.token.encode()).hexdigest()
    if (home / "membership.json").exists():
        membership = Identity.load(home).membership
        if membership.invitation == used:
            return False
        if membership.authority != invitation.authority:
            raise ProtocolError(f"{home} belongs to another gateway: choose another --home")
        if (name := membership.admission.name) != invitation.name:
            raise ProtocolError(f"{home} has joined as {name}: choose another --home")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A company's old key may be why it was revoked. A device's stays, since it numbers the records.
    key_file = home / ("key.pem" if role == "device" else f"key-{used[:16]}.pem")
    if not key_file.exists():
        save(key_file, private_pem(new_key()))
    key = load_private(key_file.read_bytes())
    application = Application(token=invitation.token, public_key=public_pem(key.public_key()))
    with https.connect(invitation.url, invitation.authority) as client:
        answer = client.post(ROUTE, content=application.signed(key), timeout=30)
    membership = Membership(
        url=invitation.url,
        authority=invitation.authority,
        invitation=used,
        admission=Admission.model_validate_json(answer.content),
    )
    save(home / "key.pem", private_pem(key))
    save(home / "membership.json", membership.model_dump_json(indent=2).encode())
    for draft in home.glob("key-*.pem"):
        draft.unlink()
    return True


def renew(home: Path, identity: Identity, save: Save) -> Identity:
    old = identity.membership
    request = Renewal(company=old.admission.name).signed(identity.key)
    with https.connect(old.url, old.authority) as client:
        answer = client.post(RENEWAL_ROUTE, content=request, timeout=30)
    certificate = Certificate.model_validate_json(answer.content)
    admission = old.admission.model_copy(update={"certificate": certificate})
    membership = old.model_copy(update={"admission": admission})
    save(home / "membership.json", membership.model_dump_json(indent=2).encode())
    return Identity(identity.key, membership)
