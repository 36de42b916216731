"""Settings that both ends of the gRPC link must agree on."""

import re
from collections.abc import Iterator
from typing import BinaryIO

PROTOCOL = 1
CHUNK_BYTES = 1 << 20

# Pings keep a link open through long silent training, and find a dead one in half a minute.
KEEPALIVE = (
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.ping_timeout_ms", 10_000),
)
CLIENT_OPTIONS = (
    *KEEPALIVE,
    # A download's chunks then need no handing over between threads.
    ("SingleThreadedUnaryStream", 1),
    ("grpc.primary_user_agent", f"fedinspect-protocol/{PROTOCOL}"),
    # A new channel would otherwise inherit an old one's connection, and its backoff.
    ("grpc.use_local_subchannel_pool", 1),
)
SERVER_OPTIONS = (
    *KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # Left to itself, gRPC buffers many chunks of each upload ahead of the reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", CHUNK_BYTES // 4),
    ("grpc.max_receive_message_length", 2 * CHUNK_BYTES),
    # Otherwise a second gateway shares the port without a word.
    ("grpc.so_reuseport", 0),
)


def mismatch_in(user_agent: str) -> str | None:
    """Which side to upgrade, if the agent speaks another version of the protocol."""
    found = re.match(r"fedinspect-protocol/([0-9]{1,9})", user_agent)
    if (spoken := int(found[1]) if found else 0) == PROTOCOL:
        return None
    older = "agent" if spoken < PROTOCOL else "gateway"
    return f"the agent speaks protocol {spoken} and the gateway {PROTOCOL}: upgrade the {older}"


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
