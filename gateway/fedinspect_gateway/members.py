"""Who belongs: companies and devices, from invitation to revocation."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from fedinspect.errors import InputError
from fedinspect.task import checked_name
from fedinspect_gateway.database import members
from fedinspect_gateway.schemas import Standing
from fedinspect_proto.enrolment import Role

INVITATION_DAYS = 7


@dataclass(frozen=True)
class Member:
    id: int
    role: Role
    name: str
    company: str
    public_key: str


class Roster:
    """A name has at most one row that is not revoked."""

    def __init__(self, database: sql.Engine) -> None:
        self.database = database
        self._cuts: defaultdict[tuple[Role, str], set[Callable[[], object]]] = defaultdict(set)
        self._found: dict[tuple[Role, str], Member] = {}

    def invite(self, role: Role, name: str, company: str) -> str:
        """A new token. It replaces any unused invitation for the name."""
        named = _current(role, checked_name(name))
        if self.find(role, name):
            raise InputError(f"the {role} {name} is enrolled already: revoke it to invite it anew")
        token = secrets.token_urlsafe()
        row = {
            "role": role,
            "name": name,
            "company": checked_name(company),
            "token": _digest(token),
        }
        with self.database.begin() as connection:
            connection.execute(members.delete().where(named))
            expires = time.time() + INVITATION_DAYS * 86400
            connection.execute(members.insert().values(row | {"expires": expires}))
        return token

    def admit(self, token: str, public_key: str) -> tuple[Member, str]:
        """The member and a new password. Its own key may ask again, in case the answer was lost."""
        invited = members.c.token == _digest(token)
        password = secrets.token_urlsafe()
        with self.database.begin() as connection:
            row = connection.execute(members.select().where(invited)).first()
            if row is None or row.revoked:
                raise InputError("this invitation was withdrawn: ask the operator for a new one")
            if row.public_key not in (None, public_key):
                raise InputError("this invitation has been used: ask the operator for a new one")
            if row.expires < time.time():
                raise InputError("this invitation has expired: ask the operator for a new one")
            holders = members.c.public_key == public_key, members.c.id != row.id
            # Only a device may come back with its key: it also needs the new password.
            barred = ~members.c.revoked if row.role == "device" else sql.true()
            if connection.scalar(sql.select(members.c.id).where(*holders, barred)):
                raise InputError("that key has been enrolled before: choose another --home")
            changes = {"public_key": public_key, "password": _digest(password)}
            connection.execute(members.update().where(invited).values(changes))
        return Member(row.id, row.role, row.name, row.company, public_key), password

    def find(self, role: Role, name: str) -> Member | None:
        """The member, if it is enrolled and not revoked."""
        if (role, name) not in self._found and (row := self._enrolled(role, name)):
            self._found[role, name] = Member(row.id, role, name, row.company, row.public_key)
        return self._found.get((role, name))

    @contextmanager
    def connected(self, role: Role, name: str, cut: Callable[[], object]) -> Iterator[None]:
        """`cut` is called if the member is revoked meanwhile."""
        cuts = self._cuts[role, name]
        cuts.add(cut)
        try:
            yield
        finally:
            cuts.remove(cut)
            if not cuts:
                del self._cuts[role, name]

    def has_password(self, device: str, password: str) -> bool:
        row = self._enrolled("device", device)
        return row is not None and secrets.compare_digest(row.password, _digest(password))

    def revoke(self, role: Role, name: str) -> None:
        with self.database.begin() as connection:
            revocation = members.update().where(_current(role, name)).values(revoked=True)
            if not connection.execute(revocation).rowcount:
                raise InputError(f"there is no {role} called {name!r} to revoke")
        self._found.pop((role, name), None)
        for cut in self._cuts.get((role, name), ()):
            cut()

    def standings(self, role: Role) -> list[Standing]:
        query = (
            members.select().where(members.c.role == role).order_by(members.c.name, members.c.id)
        )
        with self.database.connect() as connection:
            return list({row.name: _standing(row) for row in connection.execute(query)}.values())

    def _enrolled(self, role: Role, name: str) -> Any:
        query = members.select().where(_current(role, name), members.c.public_key.is_not(None))
        with self.database.connect() as connection:
            return connection.execute(query).first()


def _current(role: Role, name: str) -> sql.ColumnElement[bool]:
    return (members.c.role == role) & (members.c.name == name) & ~members.c.revoked


def _standing(row: Any) -> Standing:
    if row.revoked or row.public_key:
        return Standing(row.name, row.company, "revoked" if row.revoked else "enrolled")
    return Standing(row.name, row.company, "expired" if row.expires < time.time() else "invited")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
