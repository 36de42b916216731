"""Carrying the outbox to the gateway over MQTT."""

import queue
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedinspect_inspector.outbox import Outbox
from fedinspect_proto import https
from fedinspect_proto.enrolment import Identity, Membership
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.feedback import WEBSOCKET_PATH, Answer, Batch, Receipt, topic

RECEIPT_SECONDS = 5.0
ATTEMPTS = 4


def deliver(identity: Identity, outbox: Outbox) -> list[Answer]:
    """Send until nothing waits. Only a receipt counts, since a broker may drop what it took."""
    admission = identity.membership.admission
    answers: list[Answer] = []
    with _connected(identity.membership) as (client, received):
        while waiting := outbox.next_batch():
            batch = Batch(task=waiting[0], device=admission.name, records=tuple(waiting[1]))
            for _ in range(ATTEMPTS):
                client.publish(
                    topic(batch.task, "feedback", batch.device), batch.signed(identity.key)
                )
                if receipt := _receipt_for(batch, received, admission.signing_key):
                    break
            else:
                raise ProtocolError("the gateway sent no receipt")
            outbox.settle(receipt.answers)
            answers += receipt.answers
    return answers


def _receipt_for(batch: Batch, received: queue.SimpleQueue[bytes], key: str) -> Receipt | None:
    deadline = time.monotonic() + RECEIPT_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        with suppress(queue.Empty, ProtocolError):
            receipt = Receipt.verified(received.get(timeout=left), key)
            records = tuple(answer.record for answer in receipt.answers)
            if (receipt.task, receipt.device, records) == (batch.task, batch.device, batch.records):
                return receipt
    return None


@contextmanager
def _connected(membership: Membership) -> Iterator[tuple[Client, queue.SimpleQueue[bytes]]]:
    admission, address = membership.admission, urlsplit(membership.url)
    received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    admitted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def on_connect(_: Client, __: object, ___: object, reason: ReasonCode, ____: object) -> None:
        if reason.is_failure:
            admitted.put(False)
        else:
            client.subscribe(topic("+", "receipts", admission.name))

    def on_message(_: Client, __: object, message: MQTTMessage) -> None:
        received.put(bytes(message.payload))

    client = Client(CallbackAPIVersion.VERSION2, secrets.token_hex(11), transport="websockets")
    client.ws_set_options(WEBSOCKET_PATH)
    client.tls_set_context(https.trusting(membership.authority))
    client.username_pw_set(admission.name, admission.password)
    client.on_connect, client.on_message = on_connect, on_message
    client.on_subscribe = lambda *_: admitted.put(True)
    try:
        client.connect(address.hostname or "", address.port or 443)
    except OSError as error:
        raise ProtocolError(
            f"cannot reach the gateway at {membership.url}: {https.cause_of(error)}"
        ) from None
    client.loop_start()
    try:
        if not admitted.get(timeout=ATTEMPTS * RECEIPT_SECONDS):
            raise ProtocolError(f"the gateway turned {admission.name} away: it may be revoked")
        yield client, received
    except queue.Empty:
        raise ProtocolError("the gateway's broker does not answer") from None
    finally:
        client.disconnect()
        client.loop_stop()
