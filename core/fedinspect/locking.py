"""Keeping two processes out of one home."""

from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from fedinspect.errors import InputError


def claim(home: Path, role: str) -> AbstractContextManager[object]:
    """Held from now until the `with` block ends, or the process does."""
    try:
        return filelock.FileLock(home / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another {role} is running in {home}") from None
