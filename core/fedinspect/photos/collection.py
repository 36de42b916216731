"""Reading a folder of labelled photos. `photos check`, the agent and validation all come here."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.photos.cache import Facts, survey
from fedinspect.photos.files import is_photo, list_files
from fedinspect.photos.fitting import Vocabulary, agree, fit
from fedinspect.photos.labels.annotation import Annotation, Drawing, Shape
from fedinspect.photos.labels.formats import read_annotations
from fedinspect.photos.pairing import is_generic, names_of, pair
from fedinspect.photos.pixels import UnreadablePhoto
from fedinspect.photos.records import Collection, Duplicate, Photo, Skipped
from fedinspect.task import Task

WHOLE_PHOTO = (0.0, 0.0, 1.0, 1.0)


def read_collection(
    folder: Path,
    task: Task,
    *,
    labels: Path | None = None,
    labelled: Sequence[str] | None = None,
    progress: Callable[[float], None] = lambda done: None,
    threads: int | None = None,
) -> Collection:
    """`labels` is where the label files are, if not in `folder`. `labelled` names the classes that
    this company draws, if not all.
    """
    files = list_files(folder)
    if not (photos := [file for file in files if is_photo(file)]):
        raise InputError(f"{folder} holds no photos")
    vocabulary = Vocabulary(task, labelled)
    if task.kind == "classification":
        annotations = _from_class_folders(folder, photos, vocabulary)
    else:
        annotations = _from_label_files(folder, files, photos, labels)
    # Before any photo is decoded, so that a wrong name is reported at once.
    names = {
        s.name: a.source for each in annotations.values() for a in each for s in a.drawing.shapes
    }
    for name, source in names.items():
        vocabulary.label_of(name, source)

    found = survey(folder, list(annotations), task.model.input_size, progress, threads)
    skipped = [Skipped(file, "it has no labels") for file in photos if file not in annotations]
    versions: dict[str, list[Photo]] = {}
    for file, facts in sorted(found.items()):
        try:
            read = _versions(file, facts, annotations[file], vocabulary)
        except UnreadablePhoto as error:
            skipped.append(Skipped(file, str(error)))
        else:
            versions.setdefault(read[0].digest, []).extend(read)
    skipped.sort(key=lambda each: each.file)
    kept, duplicates = _once_each(versions)
    return Collection(
        folder, kept, tuple(skipped), duplicates, vocabulary.labelled, labelled is not None
    )


def _from_label_files(
    folder: Path, files: list[str], photos: list[str], labels: Path | None
) -> dict[str, list[Annotation]]:
    root = folder
    if labels and labels.is_file():
        root, files = labels.parent, [labels.name]
    elif labels:
        # For `images/train`, the labels of `labels/val` are about other photos.
        own = labels / folder.resolve().name
        root = own if own.is_dir() and own.resolve() != folder.resolve() else labels
        files = list_files(root)
    homes = [*_data_set_folders(root), *_data_set_folders(folder)]
    names = {name for photo in photos for name in names_of(photo)}
    annotations = pair(photos, read_annotations(root, files, names, homes))
    if not annotations:
        raise InputError(
            f"{labels or folder} holds no YOLO, VOC, COCO, LabelMe, CVAT or Label Studio labels "
            f"for the photos in {folder}. Put them under it, or, where a command has it, "
            "use --labels"
        )
    if not any(a.drawing.shapes or a.problem for each in annotations.values() for a in each):
        raise InputError(
            f"every label in {labels or folder} is empty: the export is probably broken"
        )
    return annotations


def _data_set_folders(folder: Path) -> Iterator[Path]:
    """The folder, and those above it that it is plainly a part of, as `train/labels` is."""
    for place in (folder.resolve(), *folder.resolve().parents):
        yield place
        if not is_generic(place.name):
            break


def _from_class_folders(
    folder: Path, photos: list[str], vocabulary: Vocabulary
) -> dict[str, list[Annotation]]:
    annotations = {}
    for file in photos:
        if folders := file.split("/")[:-1]:
            name = next(filter(vocabulary.knows, reversed(folders)), folders[-1])
            drawing = Drawing((Shape(name, WHOLE_PHOTO),), relative=True)
            annotations[file] = [Annotation(folder / file, (), drawing)]
    if not annotations:
        raise InputError(f"{folder} needs a folder of photos for each class")
    return annotations


def _versions(
    file: str, facts: Facts | UnreadablePhoto, annotations: list[Annotation], vocabulary: Vocabulary
) -> list[Photo]:
    """The photo as each of its annotations has it."""
    if isinstance(facts, UnreadablePhoto):
        raise facts
    if problems := [annotation.problem for annotation in annotations if annotation.problem]:
        raise UnreadablePhoto(problems[0])
    drawn = [fit(annotation, facts, vocabulary) for annotation in annotations]
    if vocabulary.task.kind == "classification" and not drawn[0]:
        raise UnreadablePhoto("its class is ignored")
    first, *others = (Photo(file, facts.digest, facts.width, facts.height, b) for b in drawn)
    for annotation, other in zip(annotations[1:], others, strict=True):
        if annotation.source.parent != annotations[0].source.parent and not agree(first, other):
            raise UnreadablePhoto(f"{annotations[0].source} and {annotation.source} conflict")
    return [first, *others]


def _once_each(versions: dict[str, list[Photo]]) -> tuple[tuple[Photo, ...], tuple[Duplicate, ...]]:
    """Of copies that disagree, the one with most boxes counts: a lost box invents a hazard."""
    kept, duplicates = [], []
    for copies in versions.values():
        best = max(copies, key=lambda photo: len(photo.boxes))
        kept.append(best)
        for copy in copies:
            conflicting = not agree(best, copy)
            if conflicting or copy.file != best.file:
                duplicates.append(Duplicate(copy.file, best.file, conflicting))
    return tuple(sorted(kept, key=lambda photo: photo.file)), tuple(dict.fromkeys(duplicates))
