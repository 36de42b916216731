"""The embedded MQTT broker, on loopback. Devices reach it through the HTTPS port's relay."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from amqtt.broker import Broker
from amqtt.contexts import Action, BrokerConfig, ListenerConfig, ListenerType
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin
from amqtt.session import Session

from fedinspect_gateway.members import Roster

# No device can have this name.
GATEWAY_USER = "@gateway"


@dataclass(frozen=True)
class BrokerAddress:
    port: int
    password: str


class Logins(BaseAuthPlugin):
    @dataclass
    class Config:
        check: Any

    async def authenticate(self, *, session: Session) -> bool:
        # amqtt delivers a last will past the topic rules, and hands a kept session to any user.
        if session.will_flag or not session.clean_session:
            return False
        return bool(
            self._get_config_option("check")(session.username or "", session.password or "")
        )


class Topics(BaseTopicPlugin):
    async def topic_filtering(
        self,
        *,
        session: Session | None = None,
        topic: str | None = None,
        action: Action | None = None,
    ) -> bool:
        """A device sends its own feedback and hears its own receipts."""
        user = session.username if session else None
        own = "feedback" if action == Action.PUBLISH else "receipts"
        match (topic or "").split("/"):
            case ["tasks", _, kind, device]:
                return user == GATEWAY_USER or (kind, device) == (own, user)
        return False


class ForgetfulBroker(Broker):
    """Keeps nothing once a client has gone: the outbox and the receipts make delivery sure."""

    def __init__(self, config: BrokerConfig, roster: Roster) -> None:
        super().__init__(config)
        self.roster = roster

    async def retain_message(self, *_: Any, **__: Any) -> None:
        """amqtt would show a retained message to other users."""

    async def _handle_client_session(
        self, reader: Any, writer: Any, session: Any, *rest: Any
    ) -> None:
        def cut() -> object:
            return asyncio.ensure_future(writer.close())

        try:
            with self.roster.connected("device", session.username or "", cut):
                await super()._handle_client_session(reader, writer, session, *rest)
        finally:
            if self.sessions.get(session.client_id, [None])[0] is session:
                await self._delete_session(session.client_id)


@asynccontextmanager
async def serve_broker(roster: Roster) -> AsyncIterator[BrokerAddress]:
    secret = secrets.token_urlsafe()

    def check(user: str, password: str) -> bool:
        if user == GATEWAY_USER:
            return secrets.compare_digest(password.encode(), secret.encode())
        return roster.has_password(user, password)

    config = BrokerConfig(
        listeners={"default": ListenerConfig(type=ListenerType.EXTERNAL)},
        plugins={f"{__name__}.Logins": {"check": check}, f"{__name__}.Topics": {}},
    )
    broker = ForgetfulBroker(config, roster)
    await broker.start()
    # amqtt's own listener cannot tell which free port it was given.
    connected = partial(broker.stream_connected, listener_name="default")
    server = await asyncio.start_server(connected, "127.0.0.1", 0)
    try:
        yield BrokerAddress(server.sockets[0].getsockname()[1], secret)
    finally:
        server.close()
        await broker.shutdown()
