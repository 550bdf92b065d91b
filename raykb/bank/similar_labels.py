"""Labels that are probably one class spelled in two ways, such as `Hat` and `hat`."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot, count_labels

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_IDLE_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+(?![\d.])")  # Those of 007 and 7.0.


@dataclass(frozen=True)
class SimilarLabel:
    label: str  # The new one.
    like: str
    command: str  # For a shell. It merges the two.


def labels_of(bank: Snapshot) -> Iterator[pa.Array]:
    """The labels of each fragment in turn."""
    return (pc.unique(table["label"]) for table in bank.scan(["label"]))


def not_among(labels: Collection[str], known: Iterable[pa.Array]) -> list[str]:
    """Stops reading the known labels as soon as it has met all."""
    left = pa.array(labels, pa.string())
    for some in known if labels else ():
        left = left.filter(pc.invert(pc.is_in(left, some)))
        if not len(left):
            break
    return list(left.to_pylist())


def find(
    address: str,
    new: Collection[str],
    known: Iterable[pa.Array],
    bank: Snapshot | None,
    pending: Mapping[str, Sample | None],
) -> list[SimilarLabel]:
    """The new labels that are like a known or another new one.

    Only labels count that `bank` has once the `pending` samples are written.
    """
    if not new:
        return []
    groups = defaultdict(set)
    for label in new:
        groups[_plain(label)].add(label)
    for label in pc.unique(pa.chunked_array(list(known), pa.string())).to_pylist():
        if (plain := _plain(label)) in groups:
            groups[plain].add(label)
    alike = [group for group in groups.values() if len(group) > 1]
    sizes, fresh = _sizes(bank, pending) if alike else Counter(), set(new)
    found = []
    for group in alike:
        present = [label for label in group if sizes[label]]
        # The one to keep is known, or else large, or else short and in lower case.
        present.sort(key=lambda each: (each in fresh, -sizes[each], len(each), each.swapcase()))
        for label in filter(fresh.__contains__, present[1:]):
            command = shlex.join(
                ["raykb", "relabel", address, "--label", label, "--to", present[0]]
            )
            found.append(SimilarLabel(label, present[0], command))
    return sorted(found, key=lambda each: each.label)


def _plain(label: str) -> str | Decimal:
    """Equal for labels that differ only in case, spacing or the form of a number."""
    text = unicodedata.normalize("NFKC", label).casefold()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    return "".join(_IDLE_ZEROS.sub("", text).split())


def _sizes(bank: Snapshot | None, pending: Mapping[str, Sample | None]) -> Counter[str]:
    untouched = ~pc.field("id").isin(pa.array(list(pending), pa.string()))
    tables = bank.scan(["id", "label"]) if bank else ()
    sizes = count_labels(table.filter(untouched) for table in tables)
    sizes.update(sample.label for sample in pending.values() if sample and not sample.is_note)
    return sizes
