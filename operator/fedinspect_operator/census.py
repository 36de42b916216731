"""What `photos check` says of a folder."""

from collections import Counter
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from fedinspect.errors import InputError
from fedinspect.hazards import VERDICTS, labelled_verdicts
from fedinspect.photos.cache import cache_folder, cached_pixels
from fedinspect.photos.drawing import Mark, annotated, contact_sheet
from fedinspect.photos.records import Collection, Photo
from fedinspect.storage import replacing
from fedinspect.task import Task
from fedinspect_operator.terminal import plain, print_table

SHEET_PHOTOS = 36
SHEET_SIDE = 320
LISTED = 20


class Census:
    def __init__(self, task: Task, collection: Collection) -> None:
        self.task, self.collection, photos = task, collection, collection.photos
        self.verdicts = [VERDICTS[v] for v in labelled_verdicts(task, photos, collection.labelled)]
        boxes = Counter(box.label for photo in photos for box in photo.boxes)
        showing = Counter(label for photo in photos for label in {box.label for box in photo.boxes})
        self.classes = {
            name: {"boxes": boxes[label], "photos": showing[label]}
            for label, name in enumerate(task.classes)
            if collection.labelled[label]
        }

    def warnings(self) -> list[str]:
        notes = [
            f"No photo has a box of {name!r}, so this folder cannot teach what it looks like. If "
            "this company never labels it, name the classes that it does with --labelled."
            for name, counts in self.classes.items()
            if not counts["boxes"]
        ]
        return notes + [
            f"The hazard {hazard.name!r} is not counted: it needs a class that is not labelled."
            for hazard in self.task.hazards
            if not self.classes.keys() >= set(hazard.classes)
        ]

    def as_json(self) -> dict[str, Any]:
        photos = [
            {
                "file": photo.file,
                "width": photo.width,
                "height": photo.height,
                "verdict": verdict,
                "boxes": [
                    {"class": self.task.classes[b.label], "xyxy": b.xyxy} for b in photo.boxes
                ],
            }
            for photo, verdict in zip(self.collection.photos, self.verdicts, strict=True)
        ]
        return {
            "photos": photos,
            "skipped": self.collection.skipped,
            "duplicates": self.collection.duplicates,
            "classes": self.classes,
            "verdicts": {verdict: self.verdicts.count(verdict) for verdict in VERDICTS},
            "warnings": self.warnings(),
        }

    def print(self) -> None:
        counts = ", ".join(
            f"{self.verdicts.count(verdict)} {verdict}" for verdict in reversed(VERDICTS)
        )
        print(f"{len(self.verdicts)} usable photos: {counts}.")
        print_table(
            ["Class", "Boxes", "Photos"], ((name, *n.values()) for name, n in self.classes.items())
        )
        _print_list("Skipped", [f"{each.file}: {each.reason}" for each in self.collection.skipped])
        duplicates = sorted(self.collection.duplicates, key=lambda each: not each.conflicting)
        _print_list(
            "Duplicates, each counted once",
            [
                f"{each.file}: "
                + ("labelled twice" if each.file == each.kept else f"the same as {each.kept}")
                + (
                    ", with conflicting boxes; the version with more is used"
                    if each.conflicting
                    else ""
                )
                for each in duplicates
            ],
        )
        for warning in self.warnings():
            print(plain(warning))

    def draw_sheet(self, path: Path | None) -> Path | None:
        """Photos of each verdict and class in turn, so that scarce ones are shown too."""
        if path and path.resolve().is_relative_to(self.collection.folder.resolve()):
            raise InputError(
                f"the sheet would become a photo: put it outside {self.collection.folder}"
            )
        kinds: dict[object, list[tuple[Photo, str]]] = {}
        for photo, verdict in zip(self.collection.photos, self.verdicts, strict=True):
            kind = verdict, frozenset(box.label for box in photo.boxes)
            kinds.setdefault(kind, []).append((photo, verdict))
        pictures = []
        for photo, verdict in islice(
            filter(None, chain(*zip_longest(*kinds.values()))), SHEET_PHOTOS
        ):
            image = cached_pixels(self.collection.folder, photo, self.task.model.input_size)
            image.thumbnail((SHEET_SIDE, SHEET_SIDE))
            marks = [Mark(box.label, self.task.classes[box.label], box.xyxy) for box in photo.boxes]
            pictures.append(annotated(image, photo.width, marks, f"{verdict}: {photo.file[-32:]}"))
        if not pictures:
            return None
        path = (
            path or cache_folder() / f"{self.task.name}-{self.collection.folder.resolve().name}.jpg"
        )
        with replacing(path, durable=False) as file:  # private, like the photos on it
            contact_sheet(pictures).save(
                file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90
            )
        return path


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        print(
            f"{title} ({len(lines)}):", *(f"  {plain(line)}" for line in lines[:LISTED]), sep="\n"
        )
    if len(lines) > LISTED:
        print(f"  and {len(lines) - LISTED} more, which --json lists")
