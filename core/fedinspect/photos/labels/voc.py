"""Pascal VOC: an XML file for each photo."""

from xml.etree.ElementTree import Element

from fedinspect.photos.labels.annotation import Drawing, Shape


def read(root: Element) -> Drawing:
    width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    # Only direct children: a person's `part` boxes (head, hand) are not objects.
    return Drawing(tuple(map(_shape, root.findall("object"))), (width, height))


def _shape(element: Element) -> Shape:
    name, left, top, right, bottom = (
        _text(element, path)
        for path in ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
    )
    return Shape.around(name, [(left, top), (right, bottom)])


def _text(element: Element, path: str) -> str:
    if text := element.findtext(path):
        return text
    raise KeyError(path)
