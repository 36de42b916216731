"""Corner points of the shapes that tools draw."""

from collections.abc import Sequence
from math import cos, radians, sin

Point = tuple[float, float]


def corners(left: float, top: float, right: float, bottom: float) -> list[Point]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def rotated(points: Sequence[Point], degrees: float, pivot: Point) -> list[Point]:
    """Turned clockwise on the screen."""
    if not degrees:
        return list(points)
    c, s, (px, py) = cos(radians(degrees)), sin(radians(degrees)), pivot
    return [(px + (x - px) * c - (y - py) * s, py + (x - px) * s + (y - py) * c) for x, y in points]


def ellipse(centre: Point, radii: Point, degrees: float = 0) -> list[Point]:
    (x, y), (a, b), c, s = centre, radii, cos(radians(degrees)), sin(radians(degrees))
    across, down = abs(complex(a * c, b * s)), abs(complex(a * s, b * c))
    return [(x - across, y - down), (x + across, y + down)]
