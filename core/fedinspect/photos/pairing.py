"""Which photo each annotation is about.

Names must agree. Where several photos share a name, the folders decide: a file's *place* is its
folders, less those that only say what kind of file it is. Nothing ambiguous is paired.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from fedinspect.photos.files import is_photo
from fedinspect.photos.labels.annotation import SPLIT, Annotation

KIND_FOLDERS = {
    *("", ".", "..", "default", "images", "image", "img", "imgs", "photos", "jpegimages"),
    *("labels", "label", "annotations", "annotation", "txt", "xml", "json"),
}

Place = tuple[str, ...]
Key = tuple[str, str, Place]
ANYWHERE = ("begins", ())


def name_key(path: str) -> str:
    return _folded(_split(path)[1])


def is_generic(folder: str) -> bool:
    """Whether this folder only sorts the files of a data set that begins above it."""
    return _folded(folder) in KIND_FOLDERS or bool(SPLIT.fullmatch(_folded(folder)))


def names_of(photo: str) -> tuple[str, str]:
    """A label file may be called after the photo with or without its suffix."""
    name = name_key(photo)
    return name, name.rpartition(".")[0]


def pair(photos: Sequence[str], annotations: Iterable[Annotation]) -> dict[str, list[Annotation]]:
    """The annotations of each photo that has any. One that fits several becomes their problem."""
    index: dict[Key, list[str]] = defaultdict(list)
    for photo in photos:
        for name in names_of(photo):
            index[name, "at", _place(photo)].append(photo)
    places = {_place(photo) for photo in photos}
    paired: dict[str, list[Annotation]] = defaultdict(list)

    def assign(annotation: Annotation, keys: Iterable[Key]) -> bool:
        found = next((index[key] for key in keys if key in index), [])
        if len(found) > 1:
            found = [photo for photo in found if _same_case(photo, annotation)] or found
        if len(found) > 1:
            problem = f"{annotation.source.name} could be for {found[0]} or {found[1]}"
            annotation = replace(annotation, problem=problem)
        for photo in found:
            paired[photo].append(annotation)
        return bool(found)

    def exact_keys(hint: str) -> list[Key]:
        return [(name, "at", _place(hint)) for name in _names(hint)]

    strays = [each for each in annotations if not assign(each, exact_keys(each.hints[0]))]
    index.clear()
    # Where labels sit with their photos, a namesake from elsewhere is about another photo.
    labelled_places = {_place(photo) for photo in paired}
    for photo in photos if strays else ():
        if photo not in paired:
            names, place = dict.fromkeys((*names_of(photo), _as_uploaded(photo))), _place(photo)
            for key in dict.fromkeys(_keys(list(names), place)):
                if key[1:] != ANYWHERE or place not in labelled_places:
                    index[key].append(photo)

    def loose_keys(annotation: Annotation) -> Iterator[Key]:
        for hint in annotation.hints:
            # Likewise where the label's own folder is here, and only its photo is not.
            is_here = _place(hint) and _place(hint) in places
            yield from exact_keys(hint) if is_here else _keys(_names(hint), _place(hint))

    for annotation in strays:
        assign(annotation, loose_keys(annotation))
    return paired


def _keys(names: Sequence[str], place: Place) -> Iterator[Key]:
    """From the surest match to the loosest."""
    for name in names:
        yield name, "at", place
        yield from ((name, "ends", place[start:]) for start in range(len(place)))
        yield from ((name, "begins", place[:end]) for end in range(len(place), -1, -1))


def _names(hint: str) -> tuple[str, ...]:
    """A recorded photo may since have been converted, say from HEIC to JPEG."""
    return names_of(hint) if is_photo(hint) else (name_key(hint),)


def _as_uploaded(photo: str) -> str:
    """The name that a web tool such as Label Studio stores an upload under."""
    return re.sub(r"[^-\w.]", "", name_key(photo).replace(" ", "_"))


def _same_case(photo: str, annotation: Annotation) -> bool:
    """Does the annotation spell this photo's name exactly?"""
    name = _split(photo)[1]
    return any(_split(hint)[1] in (name, name.rpartition(".")[0]) for hint in annotation.hints)


def _split(path: str) -> tuple[str, str]:
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return folder, name


def _place(path: str) -> Place:
    return _folders(_split(path)[0])


@lru_cache(4096)
def _folders(folder: str) -> Place:
    return tuple(part for part in _folded(folder).split("/") if part not in KIND_FOLDERS)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
