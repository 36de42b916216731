"""Pictures for people: a photo with its boxes, and a sheet of many."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

# The Okabe-Ito colours, which stay apart under colour blindness.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")
CAPTION_HEIGHT = 22
GAP = 6


@dataclass(frozen=True)
class Mark:
    label: int
    text: str
    xyxy: Sequence[float]


def annotated(
    image: Image.Image, full_width: int, marks: Iterable[Mark], caption: str
) -> Image.Image:
    """`image` is a scaled copy of the photo whose pixels the marks are in."""
    canvas = Image.new("RGB", (image.width, image.height + CAPTION_HEIGHT), "black")
    canvas.paste(image)
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(12)
    for mark in marks:
        left, top, right, bottom = (edge * image.width / full_width for edge in mark.xyxy)
        colour = COLOURS[mark.label % len(COLOURS)]
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        corner = (left + 1, max(top - 14, 0))
        pen.rectangle(pen.textbbox(corner, mark.text, font), fill=colour)
        pen.text(corner, mark.text, "black", font)
    pen.text((4, image.height + 4), caption.encode(errors="replace").decode(), "white", font)
    return canvas


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(pictures)))
    width, height = (max(picture.size[axis] for picture in pictures) + GAP for axis in (0, 1))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height), "#222")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return sheet
