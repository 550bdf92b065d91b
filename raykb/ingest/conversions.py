"""Following a file that a person decided on when it is converted, as from a.jpg to a.png.

Its sample takes the new file's name, so that the rules for new bytes at a known uri apply. That is
committed before the new file is, because a later run could not tell that the file had been new.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from raykb.bank.schema import Sample
from raykb.bank.writer import Change, Writer
from raykb.ingest.seen import Conversion
from raykb.io import storage
from raykb.records import Location


def follow(
    namesakes: Iterable[tuple[str, Location]], renames: Mapping[str, str], writer: Writer
) -> list[Conversion]:
    """Takes new files, each with the id of a decided sample that it may be a conversion of."""
    new_files: dict[str, list[Location]] = defaultdict(list)
    for sample_id, file in namesakes:
        new_files[sample_id].append(file)
    if not new_files:
        return []
    return writer.change(new_files.keys(), functools.partial(_decide, new_files, renames))


def _decide(
    new_files: Mapping[str, list[Location]],
    renames: Mapping[str, str],
    stored: Mapping[str, Sample],
) -> tuple[Change, list[Conversion]]:
    change, conversions = Change(), []
    for id_, sample in stored.items():
        locations = []
        for old in sample.locations:
            uris = [new.uri for new in new_files[id_] if _became(old, new, renames)]
            conversions += [Conversion(id_, old, uri) for uri in uris]
            locations += [old._replace(uri=uri) for uri in uris] or [old]
        change.samples[id_] = replace(sample, locations=tuple(dict.fromkeys(locations)))
    return change, conversions


def _became(old: Location, new: Location, renames: Mapping[str, str]) -> bool:
    return (
        old.is_file
        and old.stem == new.stem
        and old.stamp != new.stamp  # A file that was only renamed is a move.
        and new.label in (old.label, renames.get(old.label))
        and not old.is_stale
        and not storage.find(old.uri)
    )
