"""Reading what some fragments of a bank know of their sources, as an `add` begins."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids, sources
from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.ingest import hashes
from raykb.records import FILE, ROW_NUMBER, VECTOR

# One for each stored location. Every text is held as its hash.
ENTRY = np.dtype(
    [
        ("place", "u8"),
        ("stamp", "u8"),
        ("listing", "u8"),  # All that its source said of it.
        ("source", "u8"),
        ("label", "u8"),  # As its source gave it.
        ("id", ids.PACKED),
        ("is_contested", "?"),  # Its sample has another label, and no person decided that.
        ("is_overridden", "?"),  # A person removed its sample, or gave it another label.
        ("is_decided", "?"),  # A person made any decision on its sample.
        ("is_note", "?"),  # Its sample is removed or away.
        ("is_stale", "?"),
        ("is_complete", "?"),  # Its sample has all that this run would store.
        ("is_replaceable", "?"),  # New bytes in its place would replace its sample.
        ("counts_for_archive", "?"),
    ]
)
# One for each file of a sample that a person decided on: the hash of its uri without the suffix.
DECIDED_FILE = np.dtype([("stem", "u8"), ("id", ids.PACKED)])
_MOST_ADDRESSES = 32  # To compare every uri with.


@dataclass
class Survey:
    """Each list has an item for each fragment that was read."""

    entries: list[np.ndarray] = field(default_factory=list)
    decided_files: list[np.ndarray] = field(default_factory=list)
    listed_labels: list[pa.Array] = field(default_factory=list)  # Those of the entries.
    archive_sizes: set[tuple[int, int]] = field(default_factory=set)  # With their stamps.
    # These are of all samples, also of those that the run's sources have nothing to do with.
    ids: list[np.ndarray] = field(default_factory=list)
    away_ids: list[np.ndarray] = field(default_factory=list)
    labels: list[pa.Array] = field(default_factory=list)
    samples_by_source: Counter[str] = field(default_factory=Counter)  # 0 if it has only notes.


def survey_fragments(
    bank: Snapshot, under: Sequence[str] | None, keep_originals: bool, numbers: Sequence[int]
) -> tuple[Survey, None]:
    """If the run lists only what is `under` some addresses, other samples get no entry."""
    survey, notes = Survey(), {note.fragment_id for note in bank.notes}
    is_narrow = under is not None and len(under) <= _MOST_ADDRESSES and not keep_originals
    for number in numbers:
        facts = bank.read(bank.dataset.get_fragment(number), schema.FACTS.names)
        lists = facts["locations"].combine_chunks()
        by_source = pc.value_counts(lists.flatten().field("source"))
        names, counts = (column.to_pylist() for column in by_source.flatten())
        for source, count in zip(names, counts, strict=True):
            survey.samples_by_source[source] += 0 if number in notes else count
        if number not in notes:
            survey.labels.append(pc.unique(facts["label"]))
        is_away = _flags(facts["is_away"])
        packed = ids.pack_column(facts["id"])
        survey.ids.append(packed[~is_away])
        survey.away_ids.append(packed[is_away])
        if is_narrow and under:
            facts = facts.take(_concerned(lists, names, under))
        if len(facts):
            _enter(survey, facts, keep_originals)
    return survey, None


def _concerned(lists: pa.ListArray, its_sources: list[str], addresses: Sequence[str]) -> pa.Array:
    """The rows that were seen under an address, or in a source that is under or over one."""
    listed_in, uris = (lists.flatten().field(name) for name in ("source", "uri"))
    related = [
        source
        for source in its_sources
        if any(source.startswith(each) or each.startswith(source) for each in addresses)
    ]
    chosen = pc.is_in(listed_in, pa.array(related, pa.string()))
    for address in addresses:
        chosen = pc.or_(chosen, pc.starts_with(uris, address))
    return lists.value_parent_indices().filter(chosen).unique()


def _enter(survey: Survey, facts: pa.Table, keep_originals: bool) -> None:
    lists = facts["locations"].combine_chunks()
    # Both have a row for each location.
    locations = pa.Table.from_struct_array(lists.flatten())
    samples = facts.drop_columns("locations").take(lists.value_parent_indices())
    if not len(locations):
        return

    is_decided = _flags(samples["decision"].is_valid())
    is_removed = _flags(pc.equal(samples["decision"], schema.REMOVED))
    is_away, is_stale = _flags(samples["is_away"]), _flags(locations["is_stale"])
    is_file, is_vector = (_flags(pc.equal(locations["kind"], kind)) for kind in (FILE, VECTOR))
    has_other_label = _flags(pc.not_equal(locations["label"], samples["label"]))
    has_content = _flags(samples["has_original"]) | is_vector | (not keep_originals)
    is_complete = (has_content | is_removed) & ~is_away
    is_row_number = ~is_file & _flags(pc.match_substring_regex(locations["uri"], ROW_NUMBER))

    entries = np.empty(len(locations), ENTRY)
    entries["place"], entries["listing"] = (
        hashes.of_places(locations),
        hashes.of_listings(locations),
    )
    for name in ("stamp", "source", "label"):
        entries[name] = hashes.of_column(locations[name])
    entries["id"] = ids.pack_column(samples["id"])
    entries["is_contested"] = has_other_label & ~is_decided
    entries["is_overridden"] = is_removed | (has_other_label & is_decided)
    entries["is_decided"], entries["is_note"] = is_decided, is_removed | is_away
    entries["is_stale"], entries["is_complete"] = is_stale, is_complete
    entries["is_replaceable"] = ~is_row_number
    is_trusted = ~is_stale & ~sources.may_be_misread(locations)
    entries["counts_for_archive"] = is_complete & ~is_file & is_trusted
    survey.entries.append(entries)
    survey.listed_labels.append(pc.unique(locations["label"]))

    sizes = locations["archive_size"].to_numpy()
    has_size = (sizes > 0) & ~is_stale
    stamps = entries["stamp"][has_size].tolist()
    survey.archive_sizes.update(zip(stamps, sizes[has_size].tolist(), strict=True))

    decided = np.empty((is_decided & is_file).sum(), DECIDED_FILE)
    decided["stem"] = stem_hashes(locations["uri"].filter(is_decided & is_file))
    decided["id"] = entries["id"][is_decided & is_file]
    survey.decided_files.append(decided)


def stem_hashes(uris: pa.ChunkedArray) -> np.ndarray:
    return np.array([hashes.of(os.path.splitext(uri)[0]) for uri in uris.to_pylist()], np.uint64)


def _flags(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.fill_null(False), bool)
