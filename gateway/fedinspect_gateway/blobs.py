"""Models, updates and validation sets on disk, each named by the BLAKE3 hash of its bytes."""

import os
import secrets
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedinspect.storage import DRAFT, Spool, sync_folder
from fedinspect.tensors import TensorFile


@dataclass(frozen=True)
class Blobs:
    """One task's. Files whose names begin with a dot are not blobs yet."""

    folder: Path

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(self.folder.parent)

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def tensors(self, digest: str) -> TensorFile:
        return TensorFile(self.path(digest))

    @contextmanager
    def draft(self) -> Iterator[Spool]:
        """A new file, which is dropped unless it is kept."""
        path = self.folder / f"{DRAFT}{secrets.token_hex(8)}"
        try:
            with closing(Spool(path)) as spool:
                yield spool
        finally:
            path.unlink(missing_ok=True)

    def keep(self, spool: Spool) -> str:
        """Its digest, once it would survive a power cut."""
        spool.sync()
        spool.path.replace(self.path(spool.digest))
        sync_folder(self.folder)
        return spool.digest

    def put(self, pieces: Iterable[bytes | memoryview]) -> str:
        with self.draft() as spool:
            for piece in pieces:
                spool.write(piece)
            return self.keep(spool)

    def uncache(self, digest: str) -> None:
        """Hand its pages to the next round. On a virtual machine, fresh ones cost far more."""
        if sys.platform == "linux":
            with self.path(digest).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def share(self, digest: str, other: "Blobs") -> None:
        if not other.path(digest).exists():
            other.path(digest).hardlink_to(self.path(digest))
            sync_folder(other.folder)

    def keep_only(self, digests: Container[str | None]) -> None:
        for path in self.folder.iterdir():
            if path.name not in digests:
                path.unlink(missing_ok=True)
        sync_folder(self.folder)
