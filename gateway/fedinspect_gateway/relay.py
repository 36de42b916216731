"""MQTT over a WebSocket on the HTTPS port, passed on to the broker."""

import asyncio
from collections import Counter
from contextlib import suppress

from aiohttp import WSMsgType, web
from aiolimiter import AsyncLimiter

from fedinspect_proto.feedback import MAX_PACKET_BYTES

LOGIN_SECONDS, IDLE_SECONDS = 10, 120
MAX_OPEN = 100  # from one address
PACKETS_A_SECOND = 200


class Relay:
    def __init__(self, broker_port: int) -> None:
        self.broker_port = broker_port
        self.open: Counter[str | None] = Counter()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        caller = request.remote
        if self.open[caller] >= MAX_OPEN:
            raise web.HTTPTooManyRequests(text=f"this address has {MAX_OPEN} connections open")
        self.open[caller] += 1
        try:
            return await _relay(self.broker_port, request)
        finally:
            self.open[caller] -= 1
            if not self.open[caller]:
                del self.open[caller]


async def _relay(broker_port: int, request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(
        protocols=["mqtt"],
        max_msg_size=MAX_PACKET_BYTES,
        receive_timeout=IDLE_SECONDS,
        compress=False,
    )
    await socket.prepare(request)
    reader, writer = await asyncio.open_connection("127.0.0.1", broker_port)

    async def pass_back() -> None:
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await socket.send_bytes(data)
        await socket.close()

    returning = asyncio.create_task(pass_back())
    pending, pace = bytearray(), AsyncLimiter(PACKETS_A_SECOND, 1)
    try:
        with suppress(ConnectionError, TimeoutError, ValueError):
            async with asyncio.timeout(LOGIN_SECONDS) as login:
                async for message in socket:
                    if message.type != WSMsgType.BINARY:
                        break
                    pending += message.data
                    while length := whole_packet(pending):
                        login.reschedule(None)  # the broker hangs up unless this one logs in
                        await pace.acquire()
                        writer.write(pending[:length])
                        del pending[:length]
                        await writer.drain()
    finally:
        returning.cancel()
        writer.close()
    return socket


def whole_packet(data: bytearray) -> int:
    """The length of the first packet, or 0 until all of it is here. amqtt sets no size limit."""
    remaining = 0
    for index, byte in enumerate(data[1:5]):
        remaining |= (byte & 0x7F) << 7 * index
        if remaining > MAX_PACKET_BYTES or (index == 3 and byte & 0x80):
            raise ValueError("the MQTT packet is too large")
        if not byte & 0x80:
            length = 2 + index + remaining
            return length if len(data) >= length else 0
    return 0
