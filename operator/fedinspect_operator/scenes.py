"""Synthetic kitchens for the demo: a water heater with or without its flue, among look-alikes."""

import random
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

CLASSES = ("water heater", "flue")
HEATER, FLUE = range(2)

Rectangle = tuple[float, float, float, float]
Colour = tuple[int, ...]


class Scene:
    def __init__(self, seed: str) -> None:
        self.dice = random.Random(seed)
        self.width, self.height = self.dice.choice([(320, 240), (240, 320), (288, 288)])
        self.image = Image.new("RGB", (self.width, self.height), self.colour(110, 235, tint=35))
        self.pen = ImageDraw.Draw(self.image)
        self.boxes: list[tuple[int, Rectangle]] = []

    def colour(self, darkest: int, lightest: int, tint: int) -> Colour:
        grey = self.dice.randint(darkest, lightest)
        return tuple(min(255, max(0, grey + self.dice.randint(-tint, tint))) for _ in range(3))

    def room(self) -> None:
        dice, tile, grout = self.dice, self.dice.randint(14, 50), self.colour(90, 200, 8)
        if dice.random() < 0.7:
            for offset in range(dice.randrange(tile), 320, tile):
                self.pen.line((offset, 0, offset, 320), grout)
                self.pen.line((0, offset, 320, offset), grout)
        for _ in range(dice.randint(2, 6)):
            dice.choice([self.cupboard, self.window, self.water_pipe, self.clock])()

    def somewhere(self, smallest: float, largest: float) -> Rectangle:
        x, y = self.dice.uniform(-20, self.width - 20), self.dice.uniform(-20, self.height - 20)
        return (
            x,
            y,
            x + self.dice.uniform(smallest, largest),
            y + self.dice.uniform(smallest, largest),
        )

    def cupboard(self) -> None:
        _, top, right, bottom = place = self.somewhere(40, 120)
        self.pen.rectangle(place, self.colour(90, 250, 30), self.colour(40, 120, 5), 2)
        self.pen.line(
            (right - 8, (top + bottom) / 2 - 8, right - 8, (top + bottom) / 2 + 8), "#333", 3
        )

    def window(self) -> None:
        left, top, right, bottom = place = self.somewhere(40, 110)
        self.pen.rectangle(place, (150, self.dice.randint(170, 220), 240), "white", 4)
        self.pen.line(((left + right) / 2, top, (left + right) / 2, bottom), "white", 3)

    def water_pipe(self) -> None:
        x, y, *_ = self.somewhere(0, 0)
        ends = self.dice.choice([(x, 0, x, 320), (0, y, 320, y)])
        self.pen.line(ends, self.colour(80, 230, 30), self.dice.randint(3, 11))

    def clock(self) -> None:
        self.pen.ellipse(self.somewhere(20, 40), self.colour(150, 255, 40), "#222", 2)

    def heater(self, has_flue: bool) -> None:
        dice, pen = self.dice, self.pen
        width = dice.uniform(48, 100)
        height = min(width * dice.uniform(1.25, 1.65), self.height - 85)
        left, top = (
            dice.uniform(6, self.width - width - 6),
            dice.uniform(55, self.height - height - 20),
        )
        right, bottom, middle = left + width, top + height, left + width / 2
        for share, colour in ((0.25, "#b33"), (0.5, "#ca3"), (0.75, "#36b")):
            x = left + share * width
            pen.line((x, bottom, x + dice.uniform(-6, 6), bottom + dice.uniform(12, 45)), colour, 3)
        if has_flue:
            self.flue(middle, top, width * dice.uniform(0.2, 0.32))
        elif dice.random() < 0.6:  # the bare collar where the flue should be
            pen.rectangle((middle - width / 8, top - 5, middle + width / 8, top), "#444")
        pen.rounded_rectangle(
            (left, top, right, bottom), dice.randint(2, 12), self.colour(185, 255, 10), "#555"
        )
        for slat in range(dice.randint(2, 5)):
            y = top + height * (0.1 + 0.05 * slat)
            pen.line((left + width / 5, y, right - width / 5, y), "#777")
        y = top + height * dice.uniform(0.5, 0.65)
        pen.rectangle(
            (middle - width / 5, y, middle + width / 5, y + height / 9), self.colour(10, 60, 30)
        )
        for x in dice.choice([[middle], [middle - width / 4, middle + width / 4]]):
            pen.circle((x, bottom - height / 8), width / 14, self.colour(50, 150, 10))
        self.boxes.append((HEATER, (left, top, right, bottom)))

    def flue(self, x: float, bottom: float, bore: float) -> None:
        """A ribbed duct that rises, and may then turn towards a wall."""
        top, run = (
            bottom - self.dice.uniform(32, 52),
            self.dice.choice([0, -1, 1]) * self.dice.uniform(25, 60),
        )
        metal, rib, pitch = (
            self.colour(130, 225, 5),
            self.colour(50, 105, 3),
            self.dice.randint(4, 7),
        )
        left, right = (
            max(min(x, x + run) - bore / 2, 0),
            min(max(x, x + run) + bore / 2, self.width),
        )
        self.pen.rectangle((x - bore / 2, top, x + bore / 2, bottom), metal, rib)
        for y in range(int(top), int(bottom), pitch):
            self.pen.line((x - bore / 2, y, x + bore / 2, y), rib)
        if run:
            self.pen.rectangle((left, top, right, top + bore), metal, rib)
            for across in range(int(left), int(right), pitch):
                self.pen.line((across, top, across, top + bore), rib)
        self.boxes.append((FLUE, (left, top, right, bottom)))

    def photographed(self) -> Image.Image:
        image = self.image.filter(ImageFilter.GaussianBlur(self.dice.uniform(0, 1)))
        image = ImageEnhance.Brightness(image).enhance(self.dice.uniform(0.5, 1.1))
        noise = np.random.default_rng(self.dice.getrandbits(32)).normal(
            size=(self.height, self.width, 1)
        )
        return Image.fromarray(
            (np.asarray(image) + noise * self.dice.uniform(1, 9)).clip(0, 255).astype(np.uint8)
        )

    def yolo_rows(self) -> str:
        w, h = self.width, self.height
        return "".join(
            f"{label} {(x0 + x1) / 2 / w:.5f} {(y0 + y1) / 2 / h:.5f} "
            f"{(x1 - x0) / w:.5f} {(y1 - y0) / h:.5f}\n"
            for label, (x0, y0, x1, y1) in self.boxes
        )


def draw_folder(folder: Path, counts: Mapping[str, int]) -> None:
    """So many photos of each verdict, with YOLO labels. The folder's name is the seed."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    for verdict, count in counts.items():
        for index in range(count):
            name = f"synthetic_{verdict}_{index:03}"
            scene = Scene(f"{folder.name}/{name}")
            scene.room()
            if verdict != "irrelevant":
                scene.heater(has_flue=verdict == "normal")
            scene.photographed().save(folder / "images" / f"{name}.jpg", quality=88)
            (folder / "labels" / f"{name}.txt").write_text(scene.yolo_rows())
