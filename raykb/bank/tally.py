"""What an `add` did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    version: int = 0
    added: int = 0
    unchanged: int = 0
    relabelled: int = 0
    replaced: int = 0
    duplicates: int = 0
    overridden: int = 0
    pruned: int = 0
    encoded: int = 0
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[dict[str, str]] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)  # Of the images and vectors found.

    def count(self, outcomes: Counter[str]) -> None:
        for name, number in outcomes.items():
            setattr(self, name, getattr(self, name) + number)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"labels": dict(sorted(self.labels.items()))}
