"""Feedback records on a device. Each waits here until a signed receipt answers it."""

import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.pricing import Outcome
from fedinspect_proto.feedback import MAX_RECORDS, Answer, Record

SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    number INTEGER, revision INTEGER, made INTEGER, task TEXT, release TEXT, outcome TEXT,
    answered INTEGER DEFAULT 0, refusal TEXT,
    PRIMARY KEY (number, revision)
);
CREATE INDEX IF NOT EXISTS waiting ON records (task, number, revision) WHERE NOT answered;
"""


class Outbox:
    def __init__(self, home: Path) -> None:
        self.database = sqlite3.connect(home / "outbox.db")
        self.database.executescript(SCHEMA)

    def add(self, task: str, release: str, outcome: Outcome) -> int:
        """The new record's number."""
        with self.database:
            [(number,)] = self.database.execute(
                "INSERT INTO records (number, revision, made, task, release, outcome) "
                "SELECT coalesce(max(number), 0) + 1, 1, ?, ?, ?, ? FROM records RETURNING number",
                (time.time_ns() // 10**6, task, release, outcome),
            )
        return int(number)

    def correct(self, number: int, outcome: Outcome) -> None:
        with self.database:
            added = self.database.execute(
                "INSERT INTO records (number, revision, made, task, release, outcome) "
                "SELECT number, revision + 1, made, task, release, ? FROM records "
                "WHERE number = ? ORDER BY revision DESC LIMIT 1",
                (outcome, number),
            )
        if not added.rowcount:
            raise InputError(f"this device has no record {number}")

    def waiting(self) -> int:
        return int(
            self.database.execute("SELECT count(*) FROM records WHERE NOT answered").fetchone()[0]
        )

    def next_batch(self) -> tuple[str, list[Record]] | None:
        """A task and its oldest waiting records."""
        rows = self.database.execute(
            "SELECT task, number, revision, made, release, outcome FROM records WHERE NOT answered "
            "ORDER BY task, number, revision LIMIT ?",
            (MAX_RECORDS,),
        ).fetchall()
        records = [
            Record(number=number, revision=revision, made=made, release=release, outcome=outcome)
            for task, number, revision, made, release, outcome in rows
            if task == rows[0][0]
        ]
        return (rows[0][0], records) if rows else None

    def settle(self, answers: Iterable[Answer]) -> None:
        with self.database:
            self.database.executemany(
                "UPDATE records SET answered = 1, refusal = ? WHERE number = ? AND revision = ?",
                [(each.refusal, each.record.number, each.record.revision) for each in answers],
            )

    def close(self) -> None:
        self.database.close()
