"""Models, updates and validation sets on disk, each named by the SHA-256 of its bytes."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.storage import sync_folder, write_whole


@dataclass(frozen=True)
class Arrival:
    """Bytes that have come in whole, and are dropped unless they are kept."""

    path: Path
    digest: str


@dataclass(frozen=True)
class Blobs:
    folder: Path

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        write_whole(self.path(digest), content)
        return digest

    @asynccontextmanager
    async def receiving(self, chunks: AsyncIterable[bytes], limit: int) -> AsyncIterator[Arrival]:
        handle, name = tempfile.mkstemp(dir=self.folder, prefix=".partial-")
        digest = hashlib.sha256()
        try:
            with os.fdopen(handle, "wb") as file:
                async for chunk in chunks:
                    if file.tell() + len(chunk) > limit:
                        raise InputError(f"it is larger than the limit of {limit:,} bytes")
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                await asyncio.to_thread(os.fsync, handle)
            yield Arrival(Path(name), digest.hexdigest())
        finally:
            Path(name).unlink(missing_ok=True)

    def keep(self, arrival: Arrival) -> None:
        arrival.path.replace(self.path(arrival.digest))
        sync_folder(self.folder)

    def sweep(self) -> None:
        """Remove what a crash left half written."""
        for leftover in self.folder.glob(".partial-*"):
            leftover.unlink()
