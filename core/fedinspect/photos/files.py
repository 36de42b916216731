"""Which files a folder holds."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedinspect.errors import InputError

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif"),
    *(".avif", ".bmp", ".tif", ".tiff", ".gif"),
)
LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def list_files(folder: Path) -> list[str]:
    """Sorted paths relative to `folder`, without hidden files or what file managers leave."""
    try:
        return sorted(_walk(folder, "", {folder.resolve()}))
    except OSError as error:
        raise InputError(f"cannot read the folder {error.filename}: {error.strerror}") from None


def is_photo(file: str) -> bool:
    return file.lower().endswith(PHOTO_SUFFIXES)


def find_photos(folder: Path) -> list[str]:
    if photos := [file for file in list_files(folder) if is_photo(file)]:
        return photos
    raise InputError(f"{folder} holds no photos")


def _walk(folder: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name not in LITTER]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif (target := Path(entry).resolve()) not in ancestors:  # a link may lead back up
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {target})
