"""How samples are stored. docs/bank.md describes the format."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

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


def new_facts(ids: pa.ChunkedArray, locations: pa.StructArray, has_original: pa.Array) -> pa.Table:
    """For samples with one location each, and the label that was given there."""
    count = len(ids)
    lists = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32), locations)
    undecided, not_away = pa.nulls(count, pa.string()), np.zeros(count, bool)
    columns = [ids, locations.field("label"), undecided, lists, has_original, not_away]
    return pa.table(columns, schema=FACTS)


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
