"""MQTT over a WebSocket on the HTTPS port, passed on to the broker."""

import asyncio
from contextlib import suppress

from aiohttp import WSMsgType, web
from aiolimiter import AsyncLimiter

from fedinspect_proto.feedback import MAX_PACKET_BYTES

IDLE_SECONDS = 120
PACKETS_A_SECOND = 200


async def relay(broker_port: int, request: web.Request) -> web.WebSocketResponse:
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
            async for message in socket:
                if message.type != WSMsgType.BINARY:
                    break
                pending += message.data
                while length := whole_packet(pending):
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
