"""CVAT for images 1.1: one XML file for many photos."""

from collections.abc import Callable, Iterator
from functools import partial
from xml.etree.ElementTree import Element

from fedinspect.photos.labels.annotation import Drawing, Shape
from fedinspect.photos.labels.geometry import corners, ellipse, rotated


def entries(root: Element) -> Iterator[tuple[str, Callable[[], Drawing]]]:
    if root.find("track") is not None:
        raise ValueError("it is CVAT for video; export the task as CVAT for images")
    for image in root.findall("image"):
        yield f"{image.get('subset', '')}/{image.attrib['name']}", partial(_read, image)


def _read(image: Element) -> Drawing:
    shapes = tuple(_shape(element) for element in image if element.tag != "tag")
    return Drawing(shapes, (float(image.get("width", 0)), float(image.get("height", 0))))


def _shape(element: Element) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    name, degrees = element.attrib["label"], float(element.get("rotation", 0))
    match element.tag:
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            centre = (left + right) / 2, (top + bottom) / 2
            return Shape.around(name, rotated(corners(left, top, right, bottom), degrees, centre))
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return Shape.around(name, ellipse((x, y), (across, down), degrees))
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return Shape.around(name, corners(left, top, left + width, top + height))
        case _:
            return Shape.around(name, (p.split(",") for p in element.attrib["points"].split(";")))
