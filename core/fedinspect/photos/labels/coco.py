"""COCO: one JSON file for many photos."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fedinspect.photos.labels.annotation import SPLIT, Drawing, Shape


def entries(document: dict[str, Any], stem: str) -> Iterator[tuple[str, Callable[[], Drawing]]]:
    names = {_id(category["id"]): category["name"] for category in document["categories"]}
    marks = defaultdict(list)
    for mark in document["annotations"]:
        marks[_id(mark["image_id"])].append(mark)
    ids = [_id(image["id"]) for image in document["images"]]
    if len(set(ids)) < len(ids):
        raise ValueError("two images have the same id, so their boxes cannot be told apart")
    # The photos of `instances_train.json` or `train.json` are in a folder called `train`.
    subset = stem if SPLIT.fullmatch(stem) else stem.partition("instances_")[2]
    for key, image in zip(ids, document["images"], strict=True):
        yield f"{subset}/{image['file_name']}", partial(_read, image, marks[key], names)


def _id(value: object) -> str:
    """Some tools write 3 in one list, and "3" or 3.0 in the other."""
    return str(value).removesuffix(".0")


def _read(image: dict[str, Any], marks: list[dict[str, Any]], names: dict[str, str]) -> Drawing:
    size = float(image.get("width") or 0), float(image.get("height") or 0)
    return Drawing(tuple(_shape(mark, names) for mark in marks), size)


def _shape(mark: dict[str, Any], names: dict[str, str]) -> Shape:
    if (name := names.get(_id(mark["category_id"]))) is None:
        raise ValueError(f"category {mark['category_id']} is not among the categories")
    if not mark.get("bbox"):
        outline = [value for polygon in mark["segmentation"] for value in polygon]
        return Shape.around(name, zip(outline[::2], outline[1::2], strict=True))
    left, top, width, height = map(float, mark["bbox"])
    return Shape.around(name, [(left, top), (left + width, top + height)])
