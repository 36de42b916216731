"""Turning a labelled photo into a varied training sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedinspect.models.runtime import PADDING
from fedinspect.photos.records import Photo
from fedinspect.task import Task

ZOOM = (0.7, 1.4)
WHOLE_PHOTO_ZOOM = (0.9, 1.2)
SMALLEST_WINDOW, LARGEST_WINDOW = 256, 384
SURROUNDINGS = 1.5
AIMED_SHARE = 0.6
VISIBLE_SHARE = 0.3


@dataclass(frozen=True)
class Sample:
    pixels: NDArray[np.uint8]  # [window, window, 3]
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]


def window_for(task: Task, photos: Sequence[Photo]) -> int:
    """The side of the training crops: the smallest that shows large boxes with their surroundings.

    A crop costs a fraction of the whole frame. So the model can see small boxes enlarged, which is
    what finds them, and still train quickly.
    """
    if task.kind == "classification":
        return task.model.input_size
    shares = [
        max(box.xyxy[2] - box.xyxy[0], box.xyxy[3] - box.xyxy[1]) / max(photo.width, photo.height)
        for photo in photos
        for box in photo.boxes
    ]
    large_box = np.quantile(shares or [1.0], 0.9) * task.model.input_size
    window = np.clip(32 * math.ceil(SURROUNDINGS * large_box / 32), SMALLEST_WINDOW, LARGEST_WINDOW)
    return min(int(window), task.model.input_size)


def augment(
    task: Task, photo: Photo, image: Image.Image, window: int, random: np.random.Generator
) -> Sample:
    """Zoom, stretch, crop, mirror and recolour. `image` is the photo at the task's input size."""
    whole = task.kind == "classification"
    zoom = np.exp(random.uniform(*np.log(WHOLE_PHOTO_ZOOM if whole else ZOOM)))
    size = np.maximum(np.array(image.size) * zoom * random.uniform(0.9, 1.1, 2), 1).astype(int)
    boxes = np.array([box.xyxy for box in photo.boxes], np.float32).reshape(-1, 4)
    boxes *= np.tile(size / (photo.width, photo.height), 2)
    labels = np.array([box.label for box in photo.boxes], np.int64)

    # The window's corner in the zoomed photo; negative where the photo is the smaller.
    lowest, highest = np.minimum(size - window, 0), np.maximum(size - window, 0)
    corner = random.integers(lowest, highest, endpoint=True)
    if len(labels) and not whole and random.random() < AIMED_SHARE:
        # A class first and then a box, so that scarce classes are seen as often as common ones.
        box = random.choice(boxes[labels == random.choice(np.unique(labels))])
        aim = (box[:2] + box[2:]) / 2 - random.uniform(0.15, 0.85, 2) * window
        corner = np.clip(aim, lowest, highest).astype(int)
    start, end = np.maximum(corner, 0), np.minimum(corner + window, size)
    left, top, right, bottom = np.concatenate([start, end]) / np.tile(size, 2) * (image.size * 2)
    width, height = end - start
    crop = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    pixels = np.full((window, window, 3), PADDING, np.uint8)
    x, y = start - corner
    pixels[y : y + height, x : x + width] = np.asarray(_recoloured(crop, random))

    boxes -= np.tile(corner, 2)
    cut = boxes.clip(0, window)
    visible = whole | (_areas(cut) > VISIBLE_SHARE * _areas(boxes))
    if task.training.mirror and random.random() < 0.5:
        pixels = pixels[:, ::-1]
        cut[:, [0, 2]] = window - cut[:, [2, 0]]
    return Sample(pixels, cut[visible], labels[visible])


def _areas(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _recoloured(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Saturation, contrast, brightness and white balance, as one affine map of RGB."""
    saturation, contrast, brightness = random.uniform((0.6, 0.75, 0.7), (1.4, 1.25, 1.3))
    grey = np.tile([0.299, 0.587, 0.114], (3, 1))
    gains = brightness * random.uniform(0.94, 1.06, (3, 1))
    mix = contrast * (saturation * np.eye(3) + (1 - saturation) * grey)
    matrix = gains * np.hstack([mix, np.full((3, 1), 128 * (1 - contrast))])
    return image.convert("RGB", tuple(matrix.ravel()))
