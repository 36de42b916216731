"""Agents on threads, with trainers that the test chooses, and tasks that need no photos."""

import threading
import time
from concurrent.futures import Future

import numpy as np
from blake3 import blake3

from fedinspect.task import Task
from fedinspect.tensors import encode
from fedinspect_agent.commitments import Source, commit
from fedinspect_agent.start import connect
from fedinspect_agent.work import work
from fedinspect_proto.enrolment import Invitation
from fedinspect_proto.federation_pb2 import Manifest

WEIGHTS = {"w": np.zeros((16, 16), np.float32), "batches": np.array(0)}


def as_file(tensors):
    return b"".join(encode(tensors))


def publish(operator, name, companies, weights=WEIGHTS, rounds=2, training=(), **participation):
    settings = {"rounds": rounds, "patience": rounds, "strategy": "fedavg", **dict(training)}
    task = Task(
        name=name,
        kind="classification",
        classes=["none"],
        training=settings,
        participation=participation,
    )
    return operator.publish_load_test(task, [as_file(weights)], list(companies))


def enrolled(operator, root, name):
    return connect(root / name, Invitation.decode(operator.invite("company", name)))


def accept(link, task, photos=None, count=10):
    home = link.dialler.home
    commit(home, link, link.offer(task), Source(photos=photos or home), count)
    return link


def add_one(_, base, *__):
    return {name: np.ones_like(array) for name, array in base.items()}


def started(function, *arguments):
    """Unlike a pool's, this thread cannot keep a failed test from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def working(link, trainer=add_one, hours=None):
    return started(work, link.dialler.home, link, trainer, hours)


def send(link, task, assignment, content, **changes):
    file = link.dialler.home / "update"
    file.write_bytes(content)
    fields = {"task": task, "round": assignment.round, "model": assignment.model}
    fields |= {"digest": blake3(content).hexdigest(), "size": len(content)}
    link.upload(Manifest(**fields | changes), file)


def eventually(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.05)
    return found
