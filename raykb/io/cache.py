"""Where this machine keeps what is slow to work out and safe to delete."""

import os
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raykb"
