"""Writing new samples as fragments, with their index codes. A commit makes them part of a bank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import write_fragments

from raykb import vectors
from raykb.bank import schema
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.purge_mark import PurgeMark
from raykb.bank.schema import Content
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint
from raykb.errors import OutdatedError

T = TypeVar("T")


class Caller(Protocol):
    """Calls a function that moves vectors or pictures. A job has a worker do that."""

    def __call__(self, function: Callable[[], T]) -> T: ...


def call_here(function: Callable[[], T]) -> T:
    return function()


class ContentColumns(NamedTuple):
    """The bulky part of some samples."""

    vectors: np.ndarray  # [samples, dimension], of any length.
    thumbnails: pa.Array | pa.ChunkedArray
    originals: pa.Array | pa.ChunkedArray

    @classmethod
    def of(cls, contents: Sequence[Content]) -> "ContentColumns":
        return cls(
            np.stack([each.vector for each in contents]),
            pa.array([each.thumbnail for each in contents], pa.binary()),
            pa.array([each.original for each in contents], pa.large_binary()),
        )


@dataclass(frozen=True)
class NewFragments:
    """Fragments that no version has yet, and what they were written for."""

    fragments: list[lance.FragmentMetadata]
    mark: PurgeMark
    field_ids: tuple[int, ...]
    index: Index | None

    def can_commit_on(self, bank: Snapshot) -> bool:
        """Whether they may be committed on that version."""
        is_coded = any(each.physical_rows >= LEAST_ROWS for each in self.fragments)
        has_right_codes = not is_coded or Index.of(bank) in (None, self.index)
        return bank.field_ids == self.field_ids and has_right_codes and not self.mark.has_changed()


def write(bank: Snapshot, facts: pa.Table, contents: ContentColumns) -> NewFragments:
    mark, index = PurgeMark.read(bank.address), Index.of(bank)
    stored = vectors.for_storage(contents.vectors)
    table = (
        facts.append_column("thumbnail", contents.thumbnails.cast(pa.binary()))
        .append_column("original", contents.originals)
        .append_column(bank.vector, vectors.to_arrow(stored))
    )
    fragments = bank.io(
        lambda: write_fragments(table, bank.dataset, max_rows_per_file=schema.FRAGMENT_ROWS)
    )
    if index and len(table) >= LEAST_ROWS:
        index.store(fragments, index.quantiser.encode(stored))
    return NewFragments(list(fragments), mark, bank.field_ids, index)


def write_for_latest(
    address: str, fingerprint: Fingerprint, facts: pa.Table, contents: ContentColumns
) -> NewFragments:
    """For a worker, whose vectors are that encoder's."""
    bank = Snapshot.open(address)
    if bank.fingerprint != fingerprint or bank.format != schema.FORMAT:
        raise OutdatedError
    return write(bank, facts, contents)
