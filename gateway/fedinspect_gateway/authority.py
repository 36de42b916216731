"""The gateway's certificate authority."""

import ipaddress
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedinspect.errors import InputError
from fedinspect.storage import write_whole
from fedinspect_proto.enrolment import Certificate
from fedinspect_proto.envelopes import PrivateKey, load_private, new_key, private_pem

NAME = "fedinspect gateway authority"
AUTHORITY_LIFE = timedelta(days=20 * 365)
CLOCK_SLACK = timedelta(days=1)
RENEWAL_AGE = 1 / 3  # of a certificate's life


def stored_key(path: Path) -> PrivateKey:
    if not path.exists():
        write_whole(path, private_pem(new_key()))
    return load_private(path.read_bytes())


@dataclass(frozen=True)
class Authority:
    key: PrivateKey
    certificate: str

    @classmethod
    def open(cls, key_file: Path, certificate_file: Path) -> Self:
        key = stored_key(key_file)
        if not certificate_file.exists():
            usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
            builder = (
                _builder(NAME, key.public_key(), AUTHORITY_LIFE)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(usage, critical=True)  # signs certificates and revocation lists
            )
            write_whole(certificate_file, _signed(builder, key).encode())
        return cls(key, certificate_file.read_text())

    def for_company(self, name: str, key: EllipticCurvePublicKey, life: timedelta) -> Certificate:
        pem = _signed(_leaf(name, key, ExtendedKeyUsageOID.CLIENT_AUTH, life), self.key)
        return Certificate(pem=pem, renew_at=time.time() + RENEWAL_AGE * life.total_seconds())

    def for_server(self, hosts: Sequence[str], key: EllipticCurvePublicKey, life: timedelta) -> str:
        builder = _leaf("fedinspect gateway", key, ExtendedKeyUsageOID.SERVER_AUTH, life)
        names = x509.SubjectAlternativeName(map(_alternative_name, dict.fromkeys(hosts)))
        return _signed(builder.add_extension(names, critical=False), self.key)


def _builder(name: str, key: EllipticCurvePublicKey, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SLACK,
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _leaf(
    name: str, key: EllipticCurvePublicKey, use: x509.ObjectIdentifier, life: timedelta
) -> x509.CertificateBuilder:
    return (
        _builder(name, key, life)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
    )


def _signed(builder: x509.CertificateBuilder, key: PrivateKey) -> str:
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    certificate = builder.add_extension(issuer, critical=False).sign(key, hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host.isascii() or not host.replace(".", "").replace("-", "").isalnum():
            raise InputError(f"{host!r} is not a host name or an address") from None
        return x509.DNSName(host)
