"""What a search returns, and the merge."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Neighbors:
    """Each field is [queries, k], nearest first."""

    ids: np.ndarray
    distances: np.ndarray  # 1 − cosine, in float64.
    labels: np.ndarray
    uris: np.ndarray
    metas: np.ndarray  # JSON text.
    rows: np.ndarray  # The sample's row address in the version searched, to fetch more of it.

    @classmethod
    def none(cls, queries: int) -> "Neighbors":
        return cls(*(np.empty((queries, 0), kind) for kind in ("U32", "f8", "O", "O", "O", "u8")))

    def _fields(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> "Neighbors":
        return Neighbors(*(field[index] for field in self._fields()))

    def __setitem__(self, index: Any, other: "Neighbors") -> None:
        for field, values in zip(self._fields(), other._fields(), strict=True):
            field[index] = values

    def take(self, order: np.ndarray) -> "Neighbors":
        """Chooses among each query's own neighbors. `order` is [queries, new k]."""
        return self[np.arange(len(self))[:, None], order]

    @staticmethod
    def concatenate(parts: Sequence["Neighbors"], axis: int) -> "Neighbors":
        fields = zip(*(part._fields() for part in parts), strict=True)
        return Neighbors(*(np.concatenate(field, axis) for field in fields))


def merge(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """The k nearest among all shards' candidates."""
    pooled = Neighbors.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
    if (pooled.distances[:, 1:] > pooled.distances[:, :-1]).all():
        return pooled[:, :k]
    order = pooled.distances.argsort(axis=1, kind="stable")
    # Equal distances are ordered by id, which does not depend on how the bank is split.
    ascending = np.take_along_axis(pooled.distances, order, axis=1)
    tied = (ascending[:, 1:] == ascending[:, :-1]).any(axis=1)
    order[tied] = np.lexsort((pooled.ids[tied], pooled.distances[tied]), axis=1)
    return pooled.take(order[:, :k])
