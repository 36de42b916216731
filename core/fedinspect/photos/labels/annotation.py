"""What one label file says about one photo, before the task or the photo is looked at."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Self

MAX_BOXES = 2000
SPLIT = re.compile(r"(train|val|valid|validation|test)\d*")

# What walking a document of the wrong shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)

Size = tuple[float, float]
UNKNOWN_SIZE = (0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Shape:
    name: str
    xyxy: tuple[float, float, float, float]

    @classmethod
    def around(cls, name: object, points: Iterable[Sequence[float | str]]) -> Self:
        xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
        if not isfinite(sum(xs) + sum(ys)):
            raise ValueError("a coordinate is not a finite number")
        return cls(str(name), (min(xs), min(ys), max(xs), max(ys)))


@dataclass(frozen=True, slots=True)
class Drawing:
    shapes: tuple[Shape, ...] = ()
    size: Size = UNKNOWN_SIZE  # of the picture that they were drawn on
    relative: bool = False  # coordinates are shares of the upright photo, not pixels


@dataclass(frozen=True, slots=True)
class Annotation:
    source: Path
    # Where its photo would be, best guess first, relative to the labels' root.
    hints: tuple[str, ...]
    drawing: Drawing
    problem: str | None = None


def annotate(source: Path, hints: Iterable[str], read: Callable[[], Drawing]) -> Annotation:
    """Anything unreadable costs the photo all its boxes, since half of them would teach a lie."""
    try:
        drawing = read()
        if len(drawing.shapes) > MAX_BOXES:
            raise ValueError(f"it has more than the limit of {MAX_BOXES} boxes")
        return Annotation(source, tuple(hints), drawing)
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        return Annotation(source, tuple(hints), Drawing(), f"cannot read {source.name}: {cause}")
