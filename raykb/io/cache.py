"""The folder for files that are slow to make and safe to delete, such as converted models."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raykb"


def made_once(key: str, file_name: str, make: Callable[[Path], None]) -> Path:
    """A file in a folder of its own. If that is missing, one process makes it and others wait."""
    kept = folder() / key
    if not kept.exists():
        folder().mkdir(parents=True, exist_ok=True)
        with FileLock(f"{kept}.lock"), tempfile.TemporaryDirectory(dir=folder()) as scratch:
            if not kept.exists():
                made = Path(scratch) / "made"
                made.mkdir()
                make(made / file_name)
                made.rename(kept)
    return kept / file_name
