"""Turning a device's signed batch into ledger entries and a signed receipt."""

import hashlib
import time

import sqlalchemy as sql

from fedinspect.pricing import price_of
from fedinspect.task import Task
from fedinspect_gateway import ledger
from fedinspect_gateway.database import feedback, members
from fedinspect_gateway.members import Member
from fedinspect_gateway.parts import Parts
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.feedback import Answer, Batch, Receipt, Record, topic


def receive(parts: Parts, envelope: bytes) -> tuple[str, bytes]:
    """The receipt and its topic, once the batch is committed. The batch's topic is ignored."""
    device = parts.roster.find("device", Batch.unverified(envelope).device)
    if device is None:
        raise ProtocolError("the feedback is not from an enrolled device")
    batch = Batch.verified(envelope, device.public_key)
    runner = parts.tasks.runners.get(batch.task)
    release = runner.state.release if runner else None
    answers, fresh = [], []
    with parts.home.database.begin() as connection:
        for record in batch.records:
            refusal = None
            if not runner or not release or record.release != release.sha256:
                refusal = "this gateway did not release that model"
            elif (is_new := _enter(connection, runner.task, device, record)) is None:
                refusal = "the device has sent another record under this number"
            elif is_new:
                fresh.append(record)
            answers.append(Answer(record=record, refusal=refusal))
    for record in fresh:
        parts.metrics.feedback.labels(batch.task, record.outcome).inc()
    receipt = Receipt(task=batch.task, device=device.name, answers=tuple(answers))
    return topic(batch.task, "receipts", device.name), receipt.signed(parts.home.signing_key)


def _enter(connection: sql.Connection, task: Task, device: Member, record: Record) -> bool | None:
    """Whether the record is new, or None if it contradicts one. Its latest revision is priced."""
    key = hashlib.sha256(device.public_key.encode()).hexdigest()[:32]
    identity = {"task": task.name, "key": key, "number": record.number, "made": record.made}
    query = sql.select(feedback.c.revision, feedback.c.outcome, members.c.company).select_from(
        feedback.join(members)
    )
    query = query.where(*(feedback.c[column] == value for column, value in identity.items()))
    revisions = {row.revision: row for row in connection.execute(query)}
    if record.revision in revisions:
        return False if revisions[record.revision].outcome == record.outcome else None
    row = identity | record.model_dump() | {"device": device.id, "received": time.time()}
    connection.execute(feedback.insert(), row)
    latest = max(revisions, default=0)
    if record.revision > latest:
        memo = f"{device.name} record {record.number}"
        if before := revisions.get(latest):
            refund = -price_of(before.outcome, task.prices)
            ledger.charge(connection, task.name, before.company, refund, f"{memo}: reversed")
        price = price_of(record.outcome, task.prices)
        ledger.charge(connection, task.name, device.company, price, f"{memo}: {record.outcome}")
    return True
