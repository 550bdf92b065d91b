"""The folder for files that are slow to make and safe to delete, such as converted models."""

import os
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raykb"
