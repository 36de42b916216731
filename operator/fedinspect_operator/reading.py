"""Reading a folder for a command, with a word about anything left out."""

from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Collection
from fedinspect.task import Task
from fedinspect_operator.terminal import aside, plain, working


def read_photos(folder: Path, task: Task) -> Collection:
    with working(f"reading {folder}") as progress:
        collection = read_collection(folder, task, progress=progress)
    if not collection.photos:
        first = collection.skipped[0]
        raise InputError(f"no photo in {folder} is usable, such as {first.file}: {first.reason}")
    mention_skipped(collection)
    return collection


def mention_skipped(collection: Collection) -> None:
    if collection.skipped:
        first = collection.skipped[0]
        aside.print(
            f"{collection.folder}: skipped {len(collection.skipped)}, such as {plain(first.file)} "
            f"({plain(first.reason)}). `fedinspect photos check` lists them all."
        )
