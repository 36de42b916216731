"""Telling label files from other files, and one format from another, by what they hold."""

import json
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, splitext
from xml.etree import ElementTree

from fedinspect.errors import InputError
from fedinspect.photos.labels import coco, cvat, label_studio, labelme, voc, yolo
from fedinspect.photos.labels.annotation import MALFORMED, Annotation, Drawing, annotate
from fedinspect.photos.pairing import name_key

MAX_LABEL_BYTES = 1 << 30
MAX_TEXT_BYTES = 16 << 20
UNREADABLE = (*MALFORMED, OSError, ElementTree.ParseError, RecursionError)

Entry = tuple[Sequence[str], Callable[[], Drawing]]


def read_annotations(
    root: Path, files: Sequence[str], photo_names: Container[str], homes: Sequence[Path]
) -> Iterator[Annotation]:
    """`photo_names` holds `name_key`s. `homes` are further folders that may hold a class list."""
    rows = yolo.Reader(root, homes)
    for file in files:
        stem, suffix = splitext(file)
        suffix, has_photo = suffix.lower(), name_key(stem) in photo_names
        is_text = suffix == ".txt" and has_photo and not yolo.is_class_list(basename(file))
        if not is_text and suffix not in (".xml", ".json"):
            continue
        source = root / file
        try:
            content = _content(source, MAX_TEXT_BYTES if is_text else MAX_LABEL_BYTES)
            if is_text:
                entries: list[Entry] = [([stem], partial(rows.read, source, content))]
            else:
                entries = list((_xml if suffix == ".xml" else _json)(stem, content))
        except UNREADABLE as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            if not has_photo:
                # It may hold the labels of any number of photos.
                raise InputError(f"cannot read the label file {source}: {cause}") from None
            yield Annotation(source, (stem,), Drawing(), f"cannot read {source.name}: {cause}")
        else:
            yield from (annotate(source, hints, read) for hints, read in entries)


def _content(source: Path, limit: int) -> bytes:
    if not source.is_file():
        raise ValueError("it is not an ordinary file")
    if source.stat().st_size > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20} MiB")
    return source.read_bytes()


def _xml(stem: str, content: bytes) -> Iterator[Entry]:
    root = ElementTree.fromstring(content)
    if root.tag == "annotation":
        yield _own_then_recorded(stem, root.findtext("filename")), partial(voc.read, root)
    elif root.tag == "annotations":
        yield from (([f"{dirname(stem)}/{path}"], read) for path, read in cvat.entries(root))


def _json(stem: str, content: bytes) -> Iterator[Entry]:
    folder = dirname(stem)
    match document := json.loads(content):
        case {"shapes": _}:
            yield (
                _own_then_recorded(stem, document.get("imagePath")),
                partial(labelme.read, document),
            )
        case {"images": _, "annotations": _, "categories": _}:
            for path, read in coco.entries(document, basename(stem)):
                yield [f"{folder}/{path}"], read
        case [{"data": _, "annotations": _}, *_]:
            for paths, read in label_studio.entries(document):
                yield [f"{folder}/{path}" for path in paths], read


def _own_then_recorded(stem: str, recorded: str | None) -> list[str]:
    """People rename a photo and its label file together, and the name inside goes stale."""
    return [stem, f"{dirname(stem)}/{recorded.strip()}"] if recorded else [stem]
