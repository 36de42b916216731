"""Who is making a gRPC call, and whether they may, for as long as it lasts."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from grpc import StatusCode

from fedinspect.errors import InputError, describe
from fedinspect_gateway.members import Roster
from fedinspect_gateway.rates import Rate
from fedinspect_proto.envelopes import public_pem
from fedinspect_proto.transport import mismatch_in

CALLS_A_SECOND = 500
MAX_OPEN_CALLS = 64

Context = grpc.aio.ServicerContext[Any, Any]

log = logging.getLogger(__name__)


class Credential(NamedTuple):
    company: str
    public_key: str
    expires: float


class Callers:
    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.rate = Rate(CALLS_A_SECOND)
        self.open: Counter[str] = Counter()

    @asynccontextmanager
    async def admitted(self, context: Context) -> AsyncIterator[str]:
        """The calling company. Errors inside become statuses that the agent can act on.

        A connection outlives its certificate. So expiry and revocation are checked at each call,
        and either one ends a call that is open.
        """
        credential = _read(next(iter(context.auth_context()["x509_pem_cert"])))
        company = credential.company
        await self._check(credential, context)
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        if mismatch := mismatch_in(headers.get("user-agent", "")):
            await context.abort(StatusCode.FAILED_PRECONDITION, mismatch)
        if self.open[company] >= MAX_OPEN_CALLS or not await self.rate.allows(company):
            limits = f"{CALLS_A_SECOND} calls a second, {MAX_OPEN_CALLS} at once"
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, f"{company} is past its {limits}")
        self.open[company] += 1
        lease = asyncio.timeout(credential.expires - time.time())
        try:
            async with lease:
                with self.roster.connected("company", company, lambda: _end(lease)):
                    yield company
        except InputError as error:
            await self._check(credential, context)  # a revocation also ends its memberships
            await context.abort(StatusCode.FAILED_PRECONDITION, str(error))
        except OSError as error:
            if lease.expired():
                await self._check(credential._replace(expires=0), context)
            log.error("a call from %s failed: %s", company, describe(error))
            cause = error.strerror or error  # without the path
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, f"the gateway failed: {cause}")
        finally:
            self.open[company] -= 1

    async def _check(self, credential: Credential, context: Context) -> None:
        company = credential.company
        member = self.roster.find("company", company)
        if member is None or member.public_key != credential.public_key:
            await context.abort(StatusCode.UNAUTHENTICATED, f"the operator has revoked {company}")
        if credential.expires <= time.time():
            await context.abort(StatusCode.PERMISSION_DENIED, "the agent's certificate has expired")


def _end(lease: asyncio.Timeout) -> None:
    if not lease.expired():
        lease.reschedule(0)


@lru_cache(1024)
def _read(pem: bytes) -> Credential:
    certificate = x509.load_pem_x509_certificate(pem)
    name = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value
    key = certificate.public_key()
    assert isinstance(key, EllipticCurvePublicKey)
    return Credential(str(name), public_pem(key), certificate.not_valid_after_utc.timestamp())
