"""Putting drawn shapes onto the upright photo, as boxes of the task's classes."""

from collections.abc import Mapping, Sequence
from math import isclose

from fedinspect.errors import InputError
from fedinspect.photos.cache import Facts
from fedinspect.photos.labels.annotation import Annotation, Drawing
from fedinspect.photos.pixels import SIDEWAYS, UnreadablePhoto
from fedinspect.photos.records import Box, Photo
from fedinspect.task import Task, label_key

ASPECT_TOLERANCE = 0.02
SAME_BOX_SHARE = 0.005


class Vocabulary:
    """Which class a label name means. Classes that the company does not label mean nothing."""

    def __init__(self, task: Task, labelled: Sequence[str] | None) -> None:
        self.task = task
        self.meanings: Mapping[str, int | None] = task.vocabulary()
        declared = set()
        for name in task.classes if labelled is None else labelled:
            if (label := self.meanings.get(label_key(name))) is None:
                raise InputError(f"{name!r} is not a class of the task: {', '.join(task.classes)}")
            declared.add(label)
        self.labelled = tuple(label in declared for label in range(len(task.classes)))

    def knows(self, name: str) -> bool:
        return label_key(name) in self.meanings

    def label_of(self, name: str, source: object) -> int | None:
        if not self.knows(name):
            raise InputError(
                f"{source} has the class {name!r}, which the task does not know. Map it to one of "
                f"{', '.join(self.task.classes)} under [aliases] in the task file, or list it in "
                f"ignore. A company can pass --alias '{name}=CLASS', or '{name}=' to drop it"
            )
        label = self.meanings[label_key(name)]
        return label if label is not None and self.labelled[label] else None


def fit(annotation: Annotation, facts: Facts, vocabulary: Vocabulary) -> tuple[Box, ...]:
    drawing = annotation.drawing
    boxes = []
    for shape in drawing.shapes:
        if (label := vocabulary.label_of(shape.name, annotation.source)) is None:
            continue
        left, top, right, bottom = _upright(shape.xyxy, drawing, facts)
        left, right = (min(max(x, 0.0), 1.0) * facts.width for x in (left, right))
        top, bottom = (min(max(y, 0.0), 1.0) * facts.height for y in (top, bottom))
        if left >= right or top >= bottom:
            name = annotation.source.name
            raise UnreadablePhoto(f"a {shape.name} box in {name} covers none of the photo")
        boxes.append(Box(label, (round(left, 3), round(top, 3), round(right, 3), round(bottom, 3))))
    # A box pasted twice would be two companions.
    return tuple(dict.fromkeys(boxes))


def agree(first: Photo, second: Photo) -> bool:
    """Whether these have the same boxes, apart from their order and each tool's rounding."""
    slack = max(1.5, SAME_BOX_SHARE * max(first.width, first.height))

    def same(one: Box, other: Box) -> bool:
        edges = zip(one.xyxy, other.xyxy, strict=True)
        return one.label == other.label and all(abs(a - b) <= slack for a, b in edges)

    return first.boxes == second.boxes or (
        len(first.boxes) == len(second.boxes)
        and all(any(same(one, other) for other in second.boxes) for one in first.boxes)
    )


def _upright(xyxy: Sequence[float], drawing: Drawing, facts: Facts) -> Sequence[float]:
    """The box as shares of the upright photo."""
    if drawing.relative:
        return xyxy
    width, height = drawing.size if min(drawing.size) > 0 else (facts.width, facts.height)
    left, top, right, bottom = xyxy[0] / width, xyxy[1] / height, xyxy[2] / width, xyxy[3] / height
    # The same shape at another size means that the photo was scaled after it was labelled.
    if isclose(width / height, facts.width / facts.height, rel_tol=ASPECT_TOLERANCE):
        return left, top, right, bottom
    sideways = isclose(height / width, facts.width / facts.height, rel_tol=ASPECT_TOLERANCE)
    if not sideways or facts.orientation not in SIDEWAYS:
        raise UnreadablePhoto(
            f"its boxes were drawn on a picture of {width:g}x{height:g}, "
            f"but it is {facts.width}x{facts.height}"
        )
    # The tool ignored the EXIF orientation, so the boxes turn with the photo.
    left, top, right, bottom = top, left, bottom, right
    if facts.orientation in (6, 7):
        left, right = 1 - right, 1 - left
    if facts.orientation in (7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
