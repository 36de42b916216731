"""The gateway's own MQTT client: it hears feedback and sends receipts."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from fedinspect_gateway import feedback
from fedinspect_gateway.broker import GATEWAY_USER, BrokerAddress
from fedinspect_gateway.parts import Parts
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.feedback import topic

# Past this many waiting batches more are dropped. Their devices send them again.
MAX_WAITING = 256

log = logging.getLogger(__name__)


@asynccontextmanager
async def hear_feedback(parts: Parts, broker: BrokerAddress) -> AsyncIterator[None]:
    loop, subscribed = asyncio.get_running_loop(), asyncio.Event()
    waiting: asyncio.Queue[bytes] = asyncio.Queue()
    # amqtt lets whoever knows a client's id cut it off, even without a password.
    client = Client(CallbackAPIVersion.VERSION2, secrets.token_hex(11))

    def on_connect(*_: object) -> None:
        client.subscribe(topic("+", "feedback", "+"))

    def on_subscribe(*_: object) -> None:
        loop.call_soon_threadsafe(subscribed.set)

    def on_message(_: Client, __: object, message: MQTTMessage) -> None:
        if waiting.qsize() < MAX_WAITING:
            loop.call_soon_threadsafe(waiting.put_nowait, bytes(message.payload))

    async def answer() -> None:
        while True:
            try:
                client.publish(*feedback.receive(parts, await waiting.get()))
            except ProtocolError:
                parts.metrics.dropped.inc()
            except OSError as error:
                log.error("cannot store feedback: %s", error)
            await asyncio.sleep(0)

    client.username_pw_set(GATEWAY_USER, broker.password)
    client.on_connect = on_connect
    client.on_subscribe = on_subscribe
    client.on_message = on_message
    client.connect_async("127.0.0.1", broker.port)
    client.loop_start()
    answering = asyncio.create_task(answer())
    try:
        await subscribed.wait()
        yield
    finally:
        answering.cancel()
        client.disconnect()
        await asyncio.to_thread(client.loop_stop)
