"""What a query comes back with."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Neighbor:
    """A stored sample behind an answer."""

    id: str
    uri: str
    meta: dict[str, str]
    label: str
    distance: float
    weight: float

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Answer:
    uri: str
    meta: dict[str, str]
    label: str
    confidence: float | None  # The chance that the label is right. None if the bank is too small.
    unknown: bool
    version: int
    neighbors: list[Neighbor] = field(repr=False)  # Nearest first.
    scores: dict[str, float] = field(repr=False)  # Of the five best labels, the best first.
    # The part of each of those that came from the class's name or description, if any did.
    name_scores: dict[str, float] = field(repr=False, default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"neighbors": [neighbor.to_dict() for neighbor in self.neighbors]}


@dataclass(frozen=True)
class Failure:
    """A query that could not be read."""

    uri: str
    error: str

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))
