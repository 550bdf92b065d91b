"""The first step of a purge: erasing removed samples and classes from the latest version."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank import class_texts, commits, schema
from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot, count_labels
from raykb.bank.writer import Change, Writer


def unerased(bank: Snapshot) -> list[str]:
    """The removed samples of which more than the id is left."""
    return bank.ids_of_notes((pc.field("decision") == schema.REMOVED) & (pc.field("label") != ""))


def erase(bank: Snapshot) -> None:
    """Commits versions with only the ids of removed samples, and no word of an empty class."""
    writer = Writer(bank.address, None, commits.TIDYING)
    _erase_notes(writer)
    _erase_renames(writer)
    _erase_texts(writer)


def _erase_texts(writer: Writer) -> None:
    def decide(_: Mapping[str, Sample]) -> tuple[Change, None]:
        assert writer.snapshot
        labels = count_labels(writer.snapshot.scan(["label"]))
        return Change(settings=class_texts.without_unused(writer.snapshot, labels)), None

    if writer.settings.text_files or writer.settings.descriptions:
        writer.change((), decide)


def _erase_notes(writer: Writer) -> None:
    def select(latest: Snapshot) -> list[str]:
        return unerased(latest) + latest.ids_of_notes(pc.field("is_away"))

    def decide(stored: Mapping[str, Sample]) -> tuple[Change, None]:
        change = Change()
        for id_, note in stored.items():
            change.samples[id_] = None if note.is_away else Sample(id_, "", (), schema.REMOVED)
        return change, None

    writer.change(select, decide)


def _erase_renames(writer: Writer) -> None:
    former_names: dict[str, str] = {}

    def select(latest: Snapshot) -> list[str]:
        nonlocal former_names
        former_names = _former_names_of_empty_classes(latest)
        return _listed_under(latest, former_names)

    def with_former_names(sample: Sample) -> Sample:
        """For a sample that left a class which is now empty. Its locations forget that name."""
        locations = (e._replace(label=former_names.get(e.label, e.label)) for e in sample.locations)
        return replace(sample, locations=tuple(locations))

    def decide(stored: Mapping[str, Sample]) -> tuple[Change, None]:
        samples = {id_: with_former_names(sample) for id_, sample in stored.items()}
        renames = writer.settings.renames.items()
        kept = {old: new for old, new in renames if new not in former_names}
        return Change({**samples}, settings=replace(writer.settings, renames=kept)), None

    writer.change(select, decide)


def _former_names_of_empty_classes(bank: Snapshot) -> dict[str, str]:
    """From each renamed class that has no sample to what a source calls it."""
    if not (renames := bank.settings.renames):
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
