"""What a folder of labelled photos holds, whatever tool labelled it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Box:
    label: int  # an index into the task's classes
    xyxy: tuple[float, float, float, float]  # pixels of the upright photo


@dataclass(frozen=True, slots=True)
class Photo:
    """A usable photo. In a classification task it has one box, which covers all of it."""

    file: str  # relative to the folder, with forward slashes
    digest: str  # SHA-256 of the file's bytes
    width: int  # upright, like the boxes
    height: int
    boxes: tuple[Box, ...]


@dataclass(frozen=True, slots=True)
class Skipped:
    file: str
    reason: str


@dataclass(frozen=True, slots=True)
class Duplicate:
    """The same photo met again. It counts once, as `kept`."""

    file: str
    kept: str
    conflicting: bool  # whether the two have different boxes


@dataclass(frozen=True)
class Collection:
    folder: Path
    photos: tuple[Photo, ...]  # sorted by file
    skipped: tuple[Skipped, ...]
    duplicates: tuple[Duplicate, ...]
    labelled: tuple[bool, ...]  # for each class of the task: does this company label it?
    declared: bool  # whether it said so itself


@dataclass(frozen=True)
class Parts:
    """The photos of a validation set."""

    scoring: tuple[Photo, ...]
    held_out: tuple[Photo, ...]
    copies: int = 0  # that were left out
    look_alikes: tuple[tuple[str, str], ...] = ()  # digests of photos that are almost the same
