"""A running gateway's home as one zip file, and a home made from such a file."""

import os
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fedinspect.errors import InputError
from fedinspect.storage import DRAFT, sync_folder

if TYPE_CHECKING:
    from fedinspect_gateway.home import Home

DATABASE = "gateway.db"
IDENTITY = ("authority.key", "authority.pem", "signing.key", "operator.token", "metrics.token")


def write(home: "Home", target: IO[bytes]) -> None:
    """A blob is stored before any row names it. So those listed after the snapshot suffice."""
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w") as archive:
        snapshot = Path(scratch, DATABASE)
        with home.database.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(snapshot),))
        for path in sorted(home.folder.glob("blobs/*/[!.]*")):
            with suppress(FileNotFoundError):  # its dispute window has just passed
                archive.write(path, path.relative_to(home.folder))
        for name in IDENTITY:
            archive.write(home.folder / name, name)
        # Last, so that a backup which failed halfway cannot pass for whole.
        archive.write(snapshot, DATABASE)


def check(file: IO[bytes] | Path) -> None:
    # A flipped bit can make an entry look encrypted, compressed or oddly named.
    faults = zipfile.BadZipFile, RuntimeError, ValueError, EOFError, zlib.error
    with suppress(*faults), zipfile.ZipFile(file) as archive:
        if {DATABASE, *IDENTITY} <= set(archive.namelist()) and archive.testzip() is None:
            return
    raise InputError("the backup is incomplete or damaged")


def restore(file: Path, home: Path) -> None:
    if home.exists() and any(home.iterdir()):
        raise InputError(f"{home} is not empty: move it away, or choose another --home")
    check(file)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=home, prefix=DRAFT) as draft,
        zipfile.ZipFile(file) as archive,
    ):
        for entry in archive.infolist():
            path = Path(archive.extract(entry, draft))
            path.chmod(0o700 if entry.is_dir() else 0o600)
        os.sync()
        for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == DATABASE):
            path.replace(home / path.name)
    sync_folder(home)
