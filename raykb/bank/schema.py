"""How samples are stored. docs/bank.md describes the format."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raykb import vectors
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.records import LOCATION, Location

FORMAT = 2
FORMAT_KEY = b"raykb.format"
ORIGIN_KEY = b"raykb.origin"
FRAGMENT_ROWS = 65_536
VECTOR_COLUMN = "vector"

# What a person may have decided about a sample. A source can't change such a sample's label.
RELABELLED, KEPT, UPLOADED, REMOVED = "relabelled", "kept", "uploaded", "removed"

ID = pa.field("id", pa.string(), False, {"lance-schema:unenforced-primary-key": "true"})
LOCATIONS = pa.list_(LOCATION)
# What is known of a sample, as against its bulky content. These can be rewritten on their own.
FACTS = pa.schema(
    [
        ID,
        ("label", pa.string()),
        ("decision", pa.string()),
        ("locations", LOCATIONS),
        ("has_original", pa.bool_()),
        ("is_away", pa.bool_()),
    ]
)


@dataclass(frozen=True, slots=True)
class Sample:
    """One row of FACTS."""

    id: str
    label: str
    locations: tuple[Location, ...]
    decision: str | None = None
    has_original: bool = False
    # It has lost its last file. Its row keeps a person's decision, in case the file comes back.
    is_away: bool = False

    @property
    def is_note(self) -> bool:
        """A note is a row with facts but no content. It is in a fragment that searches skip."""
        return self.decision == REMOVED or self.is_away

    def removed(self) -> "Sample":
        return Sample(self.id, self.label, self.locations, REMOVED)

    def away(self, locations: tuple[Location, ...]) -> "Sample | None":
        """What is left of it without a file: a note of a person's decision, if there was one."""
        if self.decision not in (RELABELLED, KEPT):
            return None
        return Sample(self.id, self.label, locations, self.decision, is_away=True)


@dataclass(frozen=True, slots=True)
class Content:
    """The bulky part of a sample, which an edit of its facts does not rewrite."""

    vector: np.ndarray
    thumbnail: bytes | None = None
    original: bytes | None = None


def vector_field(fingerprint: Fingerprint) -> pa.Field:
    """The fingerprint is part of the column, so no commit can change one without the other."""
    kind = pa.list_(pa.float16(), fingerprint.dimension)
    return pa.field(VECTOR_COLUMN, kind, metadata={FINGERPRINT_KEY: fingerprint.to_json()})


def create(fingerprint: Fingerprint) -> pa.Schema:
    content = [("thumbnail", pa.binary()), ("original", pa.large_binary())]
    return described([*FACTS, *content, vector_field(fingerprint)])


def described(fields: Sequence[pa.Field]) -> pa.Schema:
    """A schema with the metadata of a new bank."""
    return pa.schema(fields, metadata={FORMAT_KEY: str(FORMAT), ORIGIN_KEY: uuid.uuid4().hex})


def facts_table(samples: Sequence[Sample]) -> pa.Table:
    return pa.table({name: [getattr(s, name) for s in samples] for name in FACTS.names}, FACTS)


def samples_of(table: pa.Table | pa.RecordBatch) -> list[Sample]:
    lists = table["locations"]
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    flat = list(map(Location, *(field.to_pylist() for field in lists.flatten().flatten())))
    edges = (lists.offsets.to_numpy() - lists.offsets[0].as_py()).tolist()
    locations = (tuple(flat[start:stop]) for start, stop in itertools.pairwise(edges))
    id_, label, decision, has_original, is_away = (
        table[name].to_pylist() for name in ("id", "label", "decision", "has_original", "is_away")
    )
    return list(map(Sample, id_, label, locations, decision, has_original, is_away))


def rows_table(rows: Sequence[tuple[Sample, Content]], vector: pa.Field) -> pa.Table:
    contents = [content for _, content in rows]
    stored = np.empty((len(rows), vector.type.list_size), np.float16)
    for start in range(0, len(rows), 1024):
        batch = np.stack([content.vector for content in contents[start : start + 1024]])
        stored[start : start + 1024] = vectors.for_storage(batch)
    return (
        facts_table([sample for sample, _ in rows])
        .append_column("thumbnail", pa.array([each.thumbnail for each in contents], pa.binary()))
        .append_column(
            "original", pa.array([each.original for each in contents], pa.large_binary())
        )
        .append_column(vector, vectors.to_arrow(stored))
    )
