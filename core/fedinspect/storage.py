"""Writing files so that a crash never leaves one that passes for whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

DRAFT = ".partial-"  # how the name of an unfinished file begins


class Spool:
    """A private file that is hashed as it grows. It keeps its first `offset` bytes."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        self.file.truncate(offset)
        self.hash = blake3()  # three times as fast as SHA-256, and each byte is hashed four times
        while piece := self.file.read(1 << 20):
            self.hash.update(piece)

    @property
    def size(self) -> int:
        return self.file.tell()

    @property
    def digest(self) -> str:
        return self.hash.hexdigest()

    def write(self, piece: bytes | memoryview) -> None:
        self.file.write(piece)
        self.hash.update(piece)

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file)

    def close(self) -> None:
        self.file.close()


def size_of(path: Path) -> int:
    """0 if it is absent."""
    return path.stat().st_size if path.exists() else 0


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that only its owner can read, and that takes the name `path` once it is complete."""
    path.parent.stat()  # so that a missing folder is named, and not the draft
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=DRAFT)
    try:
        with os.fdopen(handle, "w+b") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(handle)
        Path(draft).replace(path)
        if durable:
            sync_folder(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is on disk too."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
