"""LabelMe: a JSON file for each photo."""

from math import dist
from typing import Any

from fedinspect.photos.labels.annotation import Drawing, Shape
from fedinspect.photos.labels.geometry import ellipse


def read(document: dict[str, Any]) -> Drawing:
    size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
    return Drawing(tuple(map(_shape, document["shapes"])), size)


def _shape(shape: dict[str, Any]) -> Shape:
    points = shape["points"]
    if shape.get("shape_type") == "circle":
        radius = dist(*points)
        points = ellipse(points[0], (radius, radius))
    return Shape.around(shape["label"], points)
