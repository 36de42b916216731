"""The contracts that this company has accepted, each with the photos it chose for it."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from fedinspect.contract import Contract
from fedinspect.errors import InputError
from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Collection
from fedinspect.storage import write_whole
from fedinspect.task import Task, checked_name
from fedinspect_agent.link import Link, Offer


class Source(BaseModel, frozen=True):
    photos: Path
    labels: Path | None = None
    labelled: tuple[str, ...] | None = None  # the classes that this company draws, if not all
    aliases: tuple[str, ...] = ()

    def read(
        self,
        task: Task,
        progress: Callable[[float], None] = lambda done: None,
        threads: int | None = None,
    ) -> Collection:
        collection = read_collection(
            self.photos,
            task.with_aliases(self.aliases),
            labels=self.labels,
            labelled=self.labelled,
            progress=progress,
            threads=threads,
        )
        if not any(photo.boxes for photo in collection.photos):
            raise InputError(
                f"no usable photo in {self.photos} shows a class of {task.name}: "
                "`fedinspect photos check` says why"
            )
        return collection


class Commitment(BaseModel, frozen=True):
    """Training follows this copy of the contract, whatever the gateway says later."""

    contract: Contract
    source: Source


def folder_of(home: Path, task: str) -> Path:
    return home / "tasks" / checked_name(task)


def accept(
    home: Path, link: Link, offer: Offer, source: Source, threads: int | None = None
) -> Collection:
    """Join the task, once the photos have been read without an error."""
    collection = source.read(offer.contract.task, threads=threads)
    commit(home, link, offer, source, len(collection.photos))
    return collection


def commit(home: Path, link: Link, offer: Offer, source: Source, photos: int) -> None:
    link.join(offer, photos)
    folder = folder_of(home, offer.contract.task.name)
    folder.mkdir(parents=True, exist_ok=True)
    commitment = Commitment(contract=offer.contract, source=source)
    write_whole(folder / "commitment.json", commitment.model_dump_json(indent=2).encode())


def leave(home: Path, link: Link, task: str) -> None:
    link.leave(task)
    (folder_of(home, task) / "commitment.json").unlink(missing_ok=True)


def commitments_in(home: Path) -> list[Commitment]:
    files = sorted(home.glob("tasks/*/commitment.json"))
    return [Commitment.model_validate_json(file.read_bytes()) for file in files]
