"""Label Studio's JSON export: one file for many photos, with shapes in percent."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from fedinspect.photos.files import is_photo
from fedinspect.photos.labels.annotation import Drawing, Shape
from fedinspect.photos.labels.geometry import corners, ellipse, rotated

UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
WHOLE_PHOTO_ANSWERS = ("choices", "textarea", "rating", "taxonomy", "number", "relation")


def entries(tasks: list[dict[str, Any]]) -> Iterator[tuple[list[str], Callable[[], Drawing]]]:
    """An unfinished task leaves its photo unlabelled. Of several answers, the last counts."""
    for task in tasks:
        answers = [answer for answer in task["annotations"] if not answer.get("was_cancelled")]
        paths = [_path(value) for value in task["data"].values() if isinstance(value, str)]
        paths = [*filter(is_photo, paths)][:1] or paths
        if upload := task.get("file_upload"):
            paths.append(upload)
        if answers and paths:
            latest = max(answers, key=lambda answer: answer.get("id", 0))
            hints = [*paths, *(UPLOAD_PREFIX.sub("", path) for path in paths)]
            yield hints, partial(_read, latest)


def _path(address: str) -> str:
    parts = urlsplit(address)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0]


def _read(answer: dict[str, Any]) -> Drawing:
    # A bare `rectangle` has its name in a `labels` result that repeats the geometry.
    named = {result.get("id") for result in answer["result"] if result["type"].endswith("labels")}
    regions = [
        result
        for result in answer["result"]
        if result["type"].endswith("labels")
        or (result["type"] not in WHOLE_PHOTO_ANSWERS and result.get("id") not in named)
    ]
    if not regions:
        return Drawing()
    size = float(regions[0]["original_width"]), float(regions[0]["original_height"])
    return Drawing(tuple(shape for region in regions for shape in _shapes(region, *size)), size)


def _shapes(region: dict[str, Any], width: float, height: float) -> list[Shape]:
    def pixels(x: float, y: float) -> tuple[float, float]:
        return x * width / 100, y * height / 100

    value = region["value"]
    degrees = value.get("rotation", 0)
    if "points" in value:
        points = [pixels(*point) for point in value["points"]]
    elif "radiusX" in value:
        radii = pixels(value["radiusX"], value["radiusY"])
        points = ellipse(pixels(value["x"], value["y"]), radii, degrees)
    else:
        start = pixels(value["x"], value["y"])
        end = pixels(value["x"] + value["width"], value["y"] + value["height"])
        points = rotated(corners(*start, *end), degrees, start)
    if not (names := value.get(region["type"])):
        raise ValueError("a region has no label")
    return [Shape.around(name, points) for name in names]
