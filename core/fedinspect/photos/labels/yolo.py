"""YOLO and darknet: a text file for each photo, and a list of class names nearby."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import yaml

from fedinspect.errors import InputError
from fedinspect.photos.labels.annotation import Drawing, Shape
from fedinspect.task import label_key

LIST_NAMES = ("classes.txt", "_darknet.labels")
YAML = (".yaml", ".yml")
LIST_SUFFIXES = (".names", *YAML)
MAX_LIST_BYTES = 1 << 20
# A share of the photo's side may overshoot 1 a little, but not this far.
PIXEL_VALUE = 1.5


def is_class_list(name: str) -> bool:
    return name.lower() in LIST_NAMES or name.lower().endswith(LIST_SUFFIXES)


class Reader:
    """Each label file takes the nearest class list above it, or failing that one in `homes`."""

    def __init__(self, root: Path, homes: Sequence[Path]) -> None:
        self.root, self.homes = root, homes
        self.classes_for = cache(self._classes_for)

    def read(self, source: Path, content: bytes) -> Drawing:
        shapes = []
        for number, row in enumerate(content.decode("utf-8-sig").splitlines(), 1):
            if row.strip():
                shapes.append(self._shape(source, number, row))
        return Drawing(tuple(shapes), relative=True)

    def _shape(self, source: Path, line: int, row: str) -> Shape:
        try:
            first, *values = map(float, row.split())
            label, shape = _whole(first), Shape.around("", _points(values))
        except ValueError:
            raise ValueError(f"line {line} is neither a box nor a polygon") from None
        if max(values) > PIXEL_VALUE:
            raise InputError(
                f"{source}, line {line}: the numbers look like pixels or key points, but YOLO "
                "rows hold shares of the photo's width and height, from 0 to 1"
            )
        listing, names = self.classes_for(source.parent)
        if not 0 <= label < len(names):
            raise InputError(
                f"{source}, line {line}: there is no class {label} in {listing}, "
                f"which names classes 0 to {len(names) - 1}"
            )
        return Shape(names[label], shape.xyxy)

    def _classes_for(self, folder: Path) -> tuple[Path, list[str]]:
        above = [place for place in (folder, *folder.parents) if place.is_relative_to(self.root)]
        found: list[tuple[Path, list[str]]] = []
        for place in (*above, *self.homes):
            if found and place not in above:
                break
            paths = sorted(path for path in place.iterdir() if is_class_list(path.name))
            # Each folder may have its own plain list, but a YAML file speaks for all below it.
            paths = [path for path in paths if not found or path.suffix.lower() in YAML]
            found += [(path, names) for path in paths if (names := _class_names(path))]
        for path, names in found[1:]:
            pairs = zip(names, found[0][1], strict=False)
            if any(label_key(one) != label_key(other) for one, other in pairs):
                raise InputError(f"{found[0][0]} and {path} list different classes: keep one")
        if found:
            return max(found, key=lambda listing: len(listing[1]))
        raise InputError(
            f"the YOLO labels in {folder} number their classes, but nothing names them: add "
            "or fill in the classes.txt, obj.names or data.yaml that they were made with"
        )


def _whole(number: float) -> int:
    if not number.is_integer():
        raise ValueError
    return int(number)


def _points(values: Sequence[float]) -> list[tuple[float, float]]:
    if len(values) > 4:
        return list(zip(values[::2], values[1::2], strict=True))
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError
    return [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]


def _class_names(path: Path) -> list[str]:
    if path.name.startswith("."):
        return []
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"{path} is larger than 1 MiB, the limit for a class list")
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() not in YAML:
            return [line.strip() for line in text.splitlines() if line.strip()]
        # The base loader keeps names such as `no` and `010` as text.
        document = yaml.load(text.expandtabs(), yaml.BaseLoader)
        names = document.get("names", []) if isinstance(document, dict) else []
        if names and "kpt_shape" in document:
            raise InputError(f"{path} describes pose labels: export them as boxes or polygons")
        if isinstance(names, dict):
            names = [names[str(index)] for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{path}: names must list the class names")
        return [name.strip() for name in names]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
    except KeyError as error:
        raise InputError(f"{path}: names has no class {error}") from None
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read the class list {path}: {error}") from None
