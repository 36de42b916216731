"""Updates at four bits a weight, for companies on slow links.

Each block of 64 weights is scaled by its largest and rounded to one of 15 levels. Small tensors,
which include BatchNorm's statistics, stay exact.
"""

import math
from collections.abc import Iterator

import numpy as np

from fedinspect.tensors import Array, Form, Layout, Tensors, layout_of

BLOCK = 64
LEVELS = 7  # on each side of zero
SMALLEST = 256
SCALES = "/scales"


def compressed_layout(layout: Layout) -> Layout:
    result = dict(layout)
    for name, form in layout.items():
        if _is_large(form):
            blocks = math.ceil(form.size / BLOCK)
            result[name] = Form("U8", (blocks, BLOCK // 2))
            result[name + SCALES] = Form("F32", (blocks, 1))
    return result


def compress(update: Tensors) -> Tensors:
    result = dict(update)
    for name, form in layout_of(result).items():
        if _is_large(form):
            blocks = np.pad(result[name].ravel(), (0, -form.size % BLOCK)).reshape(-1, BLOCK)
            scales = np.abs(blocks).max(1, keepdims=True) / np.float32(LEVELS)
            with np.errstate(all="ignore"):  # a NaN lives on in its scale, to be refused
                levels = np.nan_to_num(np.rint(blocks / scales)).clip(-LEVELS, LEVELS)
            low, high = np.split((levels + LEVELS).astype(np.uint8), 2, 1)
            result[name], result[name + SCALES] = low | high << 4, scales
    return result


class Expanded(Tensors):
    """A compressed update, seen in the model's layout."""

    def __init__(self, compressed: Tensors, layout: Layout) -> None:
        self.compressed, self.layout = compressed, layout

    def __getitem__(self, name: str) -> Array:
        form, stored = self.layout[name], self.compressed[name]
        if not _is_large(form):
            return stored
        levels = np.hstack([stored & 15, stored >> 4]).astype(np.float32) - LEVELS
        blocks: Array = levels * self.compressed[name + SCALES]
        return blocks.ravel()[: form.size].reshape(form.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout)

    def __len__(self) -> int:
        return len(self.layout)


def _is_large(form: Form) -> bool:
    return form.dtype == "F32" and len(form.shape) > 1 and form.size >= SMALLEST
