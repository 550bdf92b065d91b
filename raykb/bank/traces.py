"""What the latest version's rows still say of samples and classes that are gone, for a purge."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank import commits, schema
from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot, count_labels
from raykb.bank.writer import Change, Writer


def unerased(bank: Snapshot) -> list[str]:
    """The removed samples of which more than the id is left."""
    return _notes(bank, (pc.field("decision") == schema.REMOVED) & (pc.field("label") != ""))


def erase(bank: Snapshot) -> None:
    """Commits a version with only the ids of removed samples, and no rename to an empty class."""
    former_names: dict[str, str] = {}

    def select(latest: Snapshot) -> list[str]:
        nonlocal former_names
        former_names = _former_names_of_empty_classes(latest)
        away = _notes(latest, pc.field("decision").isin(list(schema.AWAY)))
        return [schema.RENAMES_ID, *unerased(latest), *away, *_listed_under(latest, former_names)]

    def decide(stored: Mapping[str, Sample]) -> tuple[Change, None]:
        return Change({id_: _erased(row, former_names) for id_, row in stored.items()}), None

    Writer(bank.address, None, commits.TIDYING).change(select, decide)


def _erased(row: Sample, former_names: Mapping[str, str]) -> Sample | None:
    if row.is_away:
        return None
    if row.decision == schema.REMOVED:
        return Sample(row.id, "", (), schema.REMOVED)
    if row.id == schema.RENAMES_ID:
        renames = schema.renames_in({row.id: row}).items()
        return schema.setting(row.id, {old: new for old, new in renames if new not in former_names})
    # This sample has left such a class. Its locations get the source's own label back.
    locations = (e._replace(label=former_names.get(e.label, e.label)) for e in row.locations)
    return replace(row, locations=tuple(locations))


def _notes(bank: Snapshot, wanted: pc.Expression) -> list[str]:
    tables = (bank.read(notes, ["id", "label", "decision"]).filter(wanted) for notes in bank.notes)
    return [id_ for table in tables for id_ in table["id"].to_pylist()]


def _former_names_of_empty_classes(bank: Snapshot) -> dict[str, str]:
    """From each renamed class that has no sample to what a source calls it."""
    if not (renames := bank.renames()):
        return {}
    classes = count_labels(bank.scan(["label"]))
    return {new: old for old, new in renames.items() if new not in classes}


def _listed_under(bank: Snapshot, labels: Collection[str]) -> list[str]:
    """The samples that have one of those labels in a location."""
    found = []
    for table in bank.scan(["id", "locations"]) if labels else ():
        lists = table["locations"].combine_chunks()
        has_label = pc.is_in(lists.flatten().field("label"), pa.array(list(labels)))
        found += table["id"].take(lists.value_parent_indices().filter(has_label)).to_pylist()
    return found
