"""What the commands' results have in common."""

import dataclasses
from typing import Any


class Result:
    def to_dict(self: Any) -> dict[str, Any]:
        """What `--json` prints."""
        return dataclasses.asdict(self)
