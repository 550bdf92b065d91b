"""An audit as a CSV file, and the decisions in it once a person has saved it from a spreadsheet."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from raykb import ids
from raykb.analysis.audit import Finding
from raykb.analysis.retyping import may_have_become, same_value
from raykb.edits.review import ACCEPT, ACTIONS, Decision
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.io.answer_files import as_cell
from raykb.records import checked_label
from raykb.sources import tables
from raykb.sources.columns import plain

_COLUMNS = "id uri label suggested score flagged decision near_duplicates key".split()
_KEY = re.compile(r"key:(?P<id>[0-9a-f]{32}):(?P<label>\w+):(?P<suggested>\w+)(?P<kept>:kept)?")
_MISSING_CLASS = "\0"  # Stands for a class that the bank no longer has.


def _digest(label: str) -> str:
    return ids.of(label.encode())[:10]


def write(path: Path, findings: Iterable[Finding]) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for each in findings:
            duplicates = " | ".join(
                f"{other.uri} ({other.label})" for other in each.near_duplicates
            )
            # The id and both labels once more, in a form that no spreadsheet retypes.
            key = f"key:{each.id}:{_digest(each.label)}:{_digest(each.suggested)}"
            key += ":kept" * each.kept
            texts = each.id, each.uri, each.label, each.suggested
            flagged = str(each.flagged).lower()
            writer.writerow(map(as_cell, (*texts, each.score, flagged, "", duplicates, key)))


def is_audit(address: str) -> bool:
    """True for an audit, also once a spreadsheet has saved it."""
    try:
        header, _ = tables.separated(address, storage.read_text(address), _header_score)
    except RaykbError:
        return False
    return {"id", "suggested", "decision"} <= set(map(plain, header))


def read(address: str, labels: Collection[str]) -> list[Decision]:
    """Reads the decisions, given the bank's labels. One row that is unclear stops them all."""
    if storage.suffix(address) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise RaykbError(f"{address} is a workbook. Save it as CSV in UTF-8.")
    header, rows = tables.separated(address, storage.read_text(address), _header_score)
    names = [plain(name) for name in header]
    for needed in ("id", "decision"):
        if names.count(needed) != 1:
            raise RaykbError(f"{address} needs one {needed} column, as raykb audit writes it.")
    classes = {_digest(label): label for label in labels}
    decisions: dict[str, Decision] = {}
    for where, row in rows():
        cells = {plain(name): cell or "" for name, cell in row.items()}
        try:
            if cells["decision"]:
                new = _decision(cells, where, classes)
                first = decisions.setdefault(new.id, new)
                if (first.action, first.suggested) != (new.action, new.suggested):
                    raise RaykbError(f"{first.row} decides otherwise on the same sample.")
        except RaykbError as error:
            raise RaykbError(f"{address}, {where}: {error} Nothing was changed.") from None
    return list(decisions.values())


def _header_score(cells: list[str]) -> int:
    """How much a row looks like an audit's header: the needed columns that it names."""
    return len({"id", "decision"} & set(map(plain, cells)))


def _decision(cells: Mapping[str, str], where: str, classes: Mapping[str, str]) -> Decision:
    """The decision in one row. `classes` has the bank's labels by their digest in a key."""
    if (action := cells["decision"].lower()) not in ACTIONS:
        raise RaykbError(f"write accept, keep or remove, or nothing, not {cells['decision']!r}.")
    id_, label, written = cells["id"].lower().removeprefix("'"), None, None
    if key := _KEY.fullmatch(cells.get("key", "").lower()):
        if ids.is_one(id_) and id_ != key["id"]:
            raise RaykbError("the id and the key are of different samples. Sort whole rows only.")
        id_, label = key["id"], classes.get(key["label"], _MISSING_CLASS)
        written = classes.get(key["suggested"], _MISSING_CLASS)
    elif not ids.is_one(id_):
        raise RaykbError(f"{cells['id']!r} is no id, and the key that would tell it is gone.")
    elif cells.get("label"):
        label = _intended_label(cells["label"], None, classes.values())
    decision = Decision(
        id_, action, label, suggested=None, row=where, was_kept=not key or bool(key["kept"])
    )
    if action != ACCEPT:
        return decision
    if not cells.get("suggested"):
        raise RaykbError("there is no suggested label to accept.")
    suggested = _intended_label(cells["suggested"], written, classes.values())
    is_outdated = written == _MISSING_CLASS and suggested not in classes.values()
    return replace(decision, suggested=None if is_outdated else suggested)


def _intended_label(cell: str, written: str | None, labels: Collection[str]) -> str:
    """The label that a cell stands for: `written` by the audit, unless a person typed another."""
    cell = checked_label(cell)
    if written and same_value(written, cell):
        return written
    if written and cell in labels:
        return cell
    if written and may_have_become(written, cell):
        return written
    alike = [label for label in labels if same_value(label, cell)] or [
        label for label in labels if may_have_become(label, cell) or label.lower() == cell.lower()
    ]
    # A spreadsheet shortens a number, so it can't have made 007 of 7.
    alike = [label for label in alike if cell not in alike or len(label) >= len(cell)]
    if len(alike) > 1:
        raise RaykbError(f"{cell!r} may be any of the classes {', '.join(sorted(alike))}.")
    return alike[0] if alike else cell
