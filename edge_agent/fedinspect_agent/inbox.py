"""One Work stream: assignments come down it while progress goes up."""

import queue
import threading
import time
from collections.abc import Iterator

import grpc

from fedinspect_agent.link import Link, Superseded
from fedinspect_proto import federation_pb2 as wire

REPORT_SECONDS = 0.5


class Inbox:
    def __init__(self, link: Link, task: str) -> None:
        self.link = link
        self.reports: queue.SimpleQueue[wire.Progress | None] = queue.SimpleQueue()
        self.reports.put(wire.Progress(task=task))
        self.reported = 0.0
        self.latest: wire.Assignment | None = None
        self.news = threading.Condition()
        self.arrivals: queue.SimpleQueue[wire.Assignment | grpc.RpcError | None] = (
            queue.SimpleQueue()
        )
        self.stream = link.stub.Work(iter(self.reports.get, None))
        threading.Thread(target=self._listen, daemon=True).start()

    def __iter__(self) -> Iterator[wire.Assignment]:
        """Assignments that still stand, then the stream's error if it broke."""
        while (arrival := self.arrivals.get()) is not None:
            if isinstance(arrival, grpc.RpcError):
                with self.link.calling():
                    raise arrival
            if arrival is self.latest:
                yield arrival

    def report(self, assignment: wire.Assignment, done: float) -> None:
        """A lost link does not stop training, but a newer assignment does."""
        if self.latest is not assignment:
            raise Superseded
        if time.monotonic() - self.reported > REPORT_SECONDS and self.stream.is_active():
            self.reported = time.monotonic()
            self.reports.put(wire.Progress(round=assignment.round, done=done))

    def rest(self, assignment: wire.Assignment, done: float, seconds: float) -> None:
        """Wait that long, unless the assignment is withdrawn."""
        self.reports.put(wire.Progress(round=assignment.round, done=done, resting=True))
        with self.news:
            if self.news.wait_for(lambda: self.latest is not assignment, seconds):
                raise Superseded

    def close(self) -> None:
        self.stream.cancel()
        self.reports.put(None)

    def _listen(self) -> None:
        try:
            for assignment in self.stream:
                self._note(assignment)
                self.arrivals.put(assignment)
        except grpc.RpcError as error:
            if error.code() in (
                grpc.StatusCode.FAILED_PRECONDITION,
                grpc.StatusCode.UNAUTHENTICATED,
            ):
                self._note(None)  # the company has left or was revoked
            self.arrivals.put(error)
        self.arrivals.put(None)

    def _note(self, latest: wire.Assignment | None) -> None:
        with self.news:
            self.latest = latest
            self.news.notify_all()
