"""Safetensors files, read and written one tensor at a time, so that memory stays flat."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[Any]
Tensors = Mapping[str, Array]

BYTES = {"F16": 2, "F32": 4, "F64": 8, "I8": 1, "I16": 2, "I32": 4, "I64": 8, "U8": 1, "BOOL": 1}


class Form(NamedTuple):
    dtype: str  # as safetensors spells it
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape[:8])}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Layout = dict[str, Form]


class TensorFile(Tensors):
    """Opening checks the header against the file's length, or raises SafetensorError."""

    def __init__(self, path: Path) -> None:
        # Mapped pages would pile up in this process, for each file of a round.
        self.file = safe_open(path, "np", backend="pread")
        parts = {name: self.file.get_slice(name) for name in self.file.offset_keys()}
        self.layout = {
            n: Form(part.get_dtype(), tuple(part.get_shape())) for n, part in parts.items()
        }

    def __getitem__(self, name: str) -> Array:
        if name not in self.layout:
            raise KeyError(name)
        tensor: Array = self.file.get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self.layout

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout)

    def __len__(self) -> int:
        return len(self.layout)


def layout_of(tensors: Tensors) -> Layout:
    if isinstance(tensors, TensorFile):
        return tensors.layout
    return {name: Form(_spelling(array.dtype), array.shape) for name, array in tensors.items()}


def header_of(layout: Layout) -> bytes:
    """What a file holds before its tensors, which follow in the layout's order."""
    entries, end = {}, 0
    for name, form in layout.items():
        start, end = end, end + form.size * BYTES[form.dtype]
        entries[name] = {"dtype": form.dtype, "shape": form.shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text


def file_size(layout: Layout) -> int:
    return len(header_of(layout)) + sum(form.size * BYTES[form.dtype] for form in layout.values())


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def encode(tensors: Tensors) -> Iterator[bytes | memoryview]:
    """The pieces of a file."""
    yield header_of(layout_of(tensors))
    yield from map(bytes_of, tensors.values())


def _spelling(dtype: np.dtype[Any]) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
