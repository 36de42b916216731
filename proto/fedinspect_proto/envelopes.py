"""Signed messages: 64 bytes of ECDSA P-256 signature, then a JSON payload.

The signature is raw `r` and `s`, as WebCrypto makes it. It covers the payload and the name of its
purpose, so that a message signed for one use is worthless for another.
"""

from typing import ClassVar, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from pydantic import BaseModel, ValidationError

from fedinspect_proto.errors import ProtocolError

PrivateKey = ec.EllipticCurvePrivateKey
HALF = 32
ALGORITHM = ec.ECDSA(hashes.SHA256())


class Message(BaseModel, frozen=True):
    purpose: ClassVar[str]

    def signed(self, key: PrivateKey) -> bytes:
        return seal(self.purpose, self.model_dump_json().encode(), key)

    @classmethod
    def verified(cls, envelope: bytes, public_key: str) -> Self:
        unseal(cls.purpose, envelope, public_key)
        return cls.unverified(envelope)

    @classmethod
    def unverified(cls, envelope: bytes) -> Self:
        """Only to learn whose key should verify it."""
        try:
            return cls.model_validate_json(payload_of(envelope))
        except ValidationError:
            raise ProtocolError(f"the {cls.purpose} message is malformed") from None


def seal(purpose: str, payload: bytes, key: PrivateKey) -> bytes:
    r, s = utils.decode_dss_signature(key.sign(_covered(purpose, payload), ALGORITHM))
    return r.to_bytes(HALF) + s.to_bytes(HALF) + payload


def unseal(purpose: str, envelope: bytes, public_key: str) -> bytes:
    r, s = int.from_bytes(envelope[:HALF]), int.from_bytes(envelope[HALF : 2 * HALF])
    covered = _covered(purpose, payload_of(envelope))
    try:
        load_public(public_key).verify(utils.encode_dss_signature(r, s), covered, ALGORITHM)
    except InvalidSignature:
        raise ProtocolError(f"the {purpose} message has a wrong signature") from None
    return payload_of(envelope)


def payload_of(envelope: bytes) -> bytes:
    return envelope[2 * HALF :]


def _covered(purpose: str, payload: bytes) -> bytes:
    return f"fedinspect {purpose}\0".encode() + payload


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: PrivateKey) -> bytes:
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, serialization.NoEncryption())


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    info = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, info).decode()


def load_private(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, PrivateKey)
    return key


def load_public(pem: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ProtocolError("the public key is malformed") from None
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise ProtocolError("the public key is not on the P-256 curve")
    return key
