"""Training for the accepted tasks until they end."""

import logging
import queue
import random
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.numpy import load, save

from fedinspect.errors import InputError
from fedinspect.storage import write_whole
from fedinspect_agent.commitments import Commitment, commitments_in, folder_of
from fedinspect_agent.inbox import Inbox
from fedinspect_agent.link import Disconnected, Link, Superseded
from fedinspect_agent.trainer import Trainer
from fedinspect_proto import federation_pb2 as wire
from fedinspect_proto.errors import ProtocolError

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0

log = logging.getLogger(__name__)


def work(home: Path, link: Link, trainer: Trainer) -> None:
    """One task's error does not stop the others. It is raised when they have ended."""
    if not (commitments := commitments_in(home)):
        raise InputError("no contract is accepted yet: see `fedinspect agent tasks` and `accept`")
    endings: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def serve(commitment: Commitment) -> None:
        try:
            Duty(folder_of(home, commitment.contract.task.name), link, commitment, trainer).serve()
            endings.put(None)
        except Exception as error:
            if len(commitments) > 1:
                log.error("task %s: %s", commitment.contract.task.name, error)
            endings.put(error)

    for commitment in commitments:
        threading.Thread(target=serve, args=[commitment], daemon=True).start()
    if errors := [error for _ in commitments if (error := endings.get())]:
        raise errors[0]


@dataclass(frozen=True)
class Duty:
    folder: Path
    link: Link
    commitment: Commitment
    trainer: Trainer

    @property
    def task(self) -> str:
        return self.commitment.contract.task.name

    def serve(self) -> None:
        pause = FIRST_PAUSE
        while True:
            try:
                with closing(Inbox(self.link, self.task)) as inbox:
                    for assignment in inbox:
                        if assignment.over:
                            self._discard_updates()
                            log.info("task %s: training is over", self.task)
                            return
                        if assignment.round:
                            with suppress(Superseded):
                                self._fulfil(assignment, inbox)
                        pause = FIRST_PAUSE
            except Disconnected as error:
                log.warning("%s; trying again", error)
            # Spread out, so that a gateway that comes back is not met by all agents at once.
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE)

    def _fulfil(self, assignment: wire.Assignment, inbox: Inbox) -> None:
        """The update is kept on disk until it is delivered, so no round is trained twice."""
        if not assignment.model.isalnum():
            raise ProtocolError("the gateway named its model wrongly")
        update = self.folder / f"{assignment.round}-{assignment.model}.update"
        if not update.exists():
            self._discard_updates()
            base = load(self.link.download(self.task, assignment.model))
            progress = partial(inbox.report, assignment)
            write_whole(
                update, save(self.trainer(self.commitment, base, assignment.round, progress))
            )
        try:
            self.link.upload(self.task, assignment, update)
        except ProtocolError as error:
            if not isinstance(error, Disconnected):
                update.unlink()  # refused: a restart should train anew
            raise

    def _discard_updates(self) -> None:
        for update in (*self.folder.glob("*.update"), *self.folder.glob(".partial-*")):
            update.unlink()
