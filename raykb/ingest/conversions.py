"""Following a file that a person decided on when it is converted, as from a.jpg to a.png.

Its sample takes the new file's name, so that the rules for new bytes at a known uri apply. That is
committed before the new file is, because a later run could not tell that the file had been new.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from raykb.bank.schema import Sample
from raykb.bank.writer import Change, Writer
from raykb.ingest.known import KnownLocations
from raykb.io import storage
from raykb.records import Location


class Conversions:
    def __init__(self, known: KnownLocations) -> None:
        self._known = known
        self._new_files: dict[str, list[Location]] = defaultdict(list)  # By the old sample's id.

    def consider(self, listed: Location) -> None:
        for id_ in self._known.decided_namesakes(listed):
            self._new_files[id_].append(listed)

    def follow(self, writer: Writer) -> None:
        """Call this once the sources are listed, and before their files are looked at."""
        if self._new_files:
            self._known.rename_files(writer.change(self._new_files.keys(), self._decide))

    def _decide(
        self, stored: Mapping[str, Sample]
    ) -> tuple[Change, list[tuple[str, Location, str]]]:
        change, renamed = Change(), []
        for id_, sample in stored.items():
            locations = []
            for old in sample.locations:
                uris = [new.uri for new in self._new_files[id_] if self._became(old, new)]
                renamed += [(id_, old, uri) for uri in uris]
                locations += [old._replace(uri=uri) for uri in uris] or [old]
            change.samples[id_] = replace(sample, locations=tuple(dict.fromkeys(locations)))
        return change, renamed

    def _became(self, old: Location, new: Location) -> bool:
        return (
            old.is_file
            and old.stem == new.stem
            and old.stamp != new.stamp  # A file that was only renamed is a move.
            and new.label in (old.label, self._known.renames.get(old.label))
            and not old.is_stale
            and not storage.find(old.uri)
        )
