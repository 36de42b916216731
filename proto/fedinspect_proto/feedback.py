"""What devices and the gateway say to each other over MQTT."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fedinspect_proto.envelopes import Message

MAX_RECORDS = 500
MAX_PACKET_BYTES = 1 << 20
WEBSOCKET_PATH = "/mqtt"

Counter = Annotated[int, Field(ge=1, lt=2**31)]


def topic(task: str, kind: Literal["feedback", "receipts"], device: str) -> str:
    return f"tasks/{task}/{kind}/{device}"


class Record(BaseModel, frozen=True):
    """An inspector's word on one answer. A correction has the same number and a later revision."""

    number: Counter
    revision: Counter
    # Milliseconds by the device's clock. Tells records apart if a lost outbox restarts the count.
    made: int = Field(ge=0, lt=2**53)
    release: str = Field(pattern=r"^[0-9a-f]{64}$")  # SHA-256 of the ONNX file
    outcome: Literal["correct", "false_alarm", "missed_hazard"]


class Batch(Message, frozen=True):
    purpose = "feedback"
    task: str = Field(pattern=r"^[\w.-]{1,63}$")
    device: str
    records: tuple[Record, ...] = Field(max_length=MAX_RECORDS)


class Answer(BaseModel, frozen=True):
    record: Record
    refusal: str | None = None  # why it is refused for good


class Receipt(Message, frozen=True):
    purpose = "receipt"
    task: str
    device: str
    answers: tuple[Answer, ...]
