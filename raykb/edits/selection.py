"""Which samples an edit is about. A user's text is compared as data, and reaches no filter."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids
from raykb.bank.schema import REMOVED
from raykb.bank.snapshot import Snapshot
from raykb.errors import NotFoundError, RaykbError
from raykb.io import storage
from raykb.records import UPLOAD_SOURCE, clean_label, parse_meta


@dataclass(frozen=True)
class Selection:
    """The samples that meet all of the conditions given."""

    names: tuple[str, ...] = ()  # Ids and uris.
    label: str | None = None
    where: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        names: Iterable[storage.PathLike],
        label: str | None = None,
        where: Mapping[str, str] | None = None,
    ) -> "Selection":
        texts = (os.fspath(name) for name in names)
        named = (name.lower() if ids.is_one(name.lower()) else name for name in texts)
        conditions = {column: str(value) for column, value in (where or {}).items()}
        label = None if label is None else clean_label(label)
        selection = cls(tuple(dict.fromkeys(named)), label, conditions)
        if selection == cls():
            raise RaykbError("Name the samples: by id or uri, with --label, or with --where.")
        return selection

    @property
    def is_class(self) -> bool:
        return not self.names and not self.where

    def __call__(self, bank: Snapshot) -> Collection[str]:
        """Their ids. An id that was given is not checked here to be in the bank."""
        named = {name for name in self.names if ids.is_one(name)}
        if uris := [name for name in self.names if name not in named]:
            named |= _at_uris(bank, uris)
        if self.label is None and not self.where:
            return named
        tables = bank.scan(["id", "label"] + ["locations"] * bool(self.where))
        found = {i for table in tables for i in table["id"].filter(self._fits(table)).to_pylist()}
        wanted = [f"the label {self.label!r}"] * (self.label is not None)
        wanted += [f"{column} {value!r}" for column, value in self.where.items()]
        if named - found or not found:
            who = f"{listed(named - found)}: no such sample has" if named else "No sample has"
            raise NotFoundError(f"{who} {' and '.join(wanted)}, so nothing was changed.")
        return named or found

    def _fits(self, table: pa.Table) -> np.ndarray:
        fits = np.ones(len(table), bool)
        if self.label is not None:
            fits &= pc.equal(table["label"], self.label).to_numpy()
        for column, value in self.where.items():
            fits &= _has(table, column, value)
        return fits


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(sorted(names)[:10]) + more


def _locations(table: pa.Table) -> tuple[pa.StructArray, np.ndarray]:
    """All locations, and for each the number of its sample."""
    lists = table["locations"].combine_chunks()
    return lists.flatten(), lists.value_parent_indices().to_numpy()


def _has(table: pa.Table, column: str, value: str) -> np.ndarray:
    """For each sample, whether its meta, id, label, uri or source has that value in `column`."""
    locations, owners = _locations(table)
    metas = locations.field("meta")
    likely = metas.filter(pc.match_substring(metas, json.dumps(value, ensure_ascii=False)))
    fitting = [
        meta
        for meta in likely.unique().to_pylist()
        if any((n.casefold(), v) == (column.casefold(), value) for n, v in parse_meta(meta).items())
    ]
    matches = pc.is_in(metas, pa.array(fitting, pa.string()))
    if column in ("uri", "source"):
        matches = pc.or_(matches, pc.is_in(locations.field(column), pa.array(_spellings(value))))
    has = np.zeros(len(table), bool)
    has[owners[matches.to_numpy(False)]] = True
    return has | pc.equal(table[column], value).to_numpy() if column in ("id", "label") else has


def _spellings(uri: str) -> list[str]:
    """A vector's path is stored as it was written, and a file's in full."""
    return [uri] if uri.startswith(UPLOAD_SOURCE) or "://" in uri else [uri, storage.resolve(uri)]


def _at_uris(bank: Snapshot, uris: list[str]) -> set[str]:
    given = {spelling: uri for uri in uris for spelling in _spellings(uri)}
    wanted = pa.array(given, pa.string())
    found: dict[str, dict[str, tuple[bool, bool]]] = defaultdict(dict)
    for table in bank.scan(["id", "decision", "is_away", "locations"], notes=True):
        locations, owners = _locations(table)
        numbers = pc.indices_nonzero(pc.is_in(locations.field("uri"), wanted)).to_numpy()
        samples = table.select(["id", "decision", "is_away"]).take(owners[numbers]).to_pylist()
        for location, sample in zip(locations.take(numbers).to_pylist(), samples, strict=True):
            if sample["is_away"]:
                continue
            # Lower wins: the sample that is at that uri now comes before one that once was.
            age = location["is_stale"], sample["decision"] == REMOVED
            found[given[location["uri"]]][sample["id"]] = age
    if missing := set(uris) - set(found):
        raise NotFoundError(
            f"No sample has the id or uri {listed(missing)}, so nothing was changed."
        )
    chosen = set()
    for uri, ages in found.items():
        newest = [id_ for id_, age in ages.items() if age == min(ages.values())]
        if len(newest) > 1:
            raise RaykbError(f"Several samples have the uri {uri}. Choose by id: {listed(newest)}")
        chosen.add(newest[0])
    return chosen
