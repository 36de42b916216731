"""The operator's validation set, packed as one file of labels and ready-scaled pixels.

Its scoring part sets pay. Its held-out part decides when training stops.
"""

import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter

from fedinspect.errors import InputError
from fedinspect.hazards import HAZARDOUS, labelled_verdicts
from fedinspect.photos.pixels import load_upright
from fedinspect.photos.records import Collection, Parts, Photo
from fedinspect.task import Task

HELD_OUT_EVERY = 3
MAX_PHOTOS = 10_000
LABELS = "labels.json"
# Thumbnails this alike are one photo, saved or scaled again.
THUMBNAIL, SAME_CORRELATION = (32, 32), 0.995


def categories_of(task: Task, photos: Sequence[Photo]) -> list[int]:
    """The right answer for each photo: its verdict, or in a classification task its class."""
    if task.kind == "classification":
        return [photo.boxes[0].label for photo in photos]
    return labelled_verdicts(task, photos, [True] * len(task.classes))


def split(task: Task, photos: Sequence[Photo]) -> Parts:
    """Every third photo of each category is held out, in an order that the contents decide."""
    photos = sorted(photos, key=lambda photo: photo.digest)
    seen: Counter[int] = Counter()
    scoring: list[Photo] = []
    held_out: list[Photo] = []
    for photo, category in zip(photos, categories_of(task, photos), strict=True):
        (held_out if seen[category] % HELD_OUT_EVERY == 1 else scoring).append(photo)
        seen[category] += 1
    return Parts(tuple(scoring), tuple(held_out))


def pack(task: Task, main: Collection, held_out: Collection | None, file: BinaryIO) -> None:
    """Write the set. The same photos give the same bytes, and no file name is kept."""
    parts = Parts(main.photos, held_out.photos) if held_out else split(task, main.photos)
    _check(task, parts, main.folder)
    folders = dict.fromkeys(parts.scoring, main.folder)
    folders |= dict.fromkeys(parts.held_out, (held_out or main).folder)
    thumbnails = {}
    with zipfile.ZipFile(file, "w") as archive:
        for photo, folder in folders.items():
            image, _ = load_upright(folder / photo.file, task.model.input_size)
            thumbnails[photo.digest] = np.asarray(image.convert("L").resize(THUMBNAIL)).ravel()
            with archive.open(zipfile.ZipInfo(f"{photo.digest}.npy"), "w") as member:
                np.save(member, np.asarray(image))
        copies = sum(len(each.duplicates) for each in (main, held_out) if each)
        labels = Parts(
            _nameless(parts.scoring), _nameless(parts.held_out), copies, _look_alikes(thumbnails)
        )
        archive.writestr(zipfile.ZipInfo(LABELS), TypeAdapter(Parts).dump_json(labels))


def _look_alikes(thumbnails: dict[str, NDArray[np.uint8]]) -> tuple[tuple[str, str], ...]:
    """Each photo that is almost an earlier one, with that one."""
    digests, rows = list(thumbnails), np.array(list(thumbnails.values()), np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1)
    pairs = []
    for start in range(0, len(rows), 256):
        alike = np.tril(rows[start : start + 256] @ rows.T > SAME_CORRELATION, start - 1)
        found = np.flatnonzero(alike.any(1))
        pairs += [(digests[start + row], digests[alike[row].argmax()]) for row in found]
    return tuple(pairs)


def _nameless(photos: Sequence[Photo]) -> tuple[Photo, ...]:
    return tuple(replace(photo, file="") for photo in photos)


def _check(task: Task, parts: Parts, folder: Path) -> None:
    if len(parts.scoring) + len(parts.held_out) > MAX_PHOTOS:
        raise InputError(f"a validation set holds at most {MAX_PHOTOS:,} photos")
    scored = {photo.digest for photo in parts.scoring}
    if shared := [photo.file for photo in parts.held_out if photo.digest in scored]:
        raise InputError(f"the held-out photo {shared[0]} is also in {folder}: keep it in one")
    categories = set(categories_of(task, parts.scoring))
    if task.kind == "detection" and (HAZARDOUS not in categories or len(categories) < 2):
        raise InputError(f"{folder} needs both hazardous and other photos to validate a model")
    if len(categories) < 2:
        raise InputError(f"{folder} needs photos of at least two classes to validate a model")
    if not any(photo.boxes for photo in parts.held_out):
        raise InputError(f"no labelled photo is left to hold out: add more to {folder}")


@dataclass(frozen=True)
class ValidationSet:
    path: Path
    parts: Parts

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                return cls(path, TypeAdapter(Parts).validate_json(archive.read(LABELS)))
        except (zipfile.BadZipFile, KeyError, ValueError):
            raise InputError("the upload is not a packed validation set") from None

    def images(self, photos: Sequence[Photo]) -> Iterator[Image.Image]:
        with np.load(self.path) as archive:
            for photo in photos:
                if photo.digest not in archive:
                    raise InputError("the packed validation set lacks the pixels of a photo")
                yield Image.fromarray(archive[photo.digest])
