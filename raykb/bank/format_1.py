"""Reading a version in format 1, which release 0.1 wrote, as if it were in today's format."""

import json
from collections.abc import Callable, Sequence

import lance
import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank.schema import REMOVED
from raykb.bank.settings import BankSettings, IndexSetting
from raykb.encoders.fingerprint import Fingerprint
from raykb.records import FILE, LOCATION

# Two rows among the notes had this decision, and JSON for a label.
_SETTING = "setting"
_RENAMES_ID, _INDEX_ID = f"{0:032x}", f"{1:032x}"
_AWAY = "-away"  # Ended the decision of a sample that had lost its last file.
# A stamp held several values: "12-34", "12-34!", "member:ab-cd", "vector:ab-cd$100", "upload:".
_STAMP = (
    r"^(?:(?P<kind>member|vector|upload):)?"
    r"(?P<state>(?P<archive>[^-$!]*)[^$!]*)\$?(?P<archive_size>\d*)(?P<stale>!?)$"
)


def vector_field(columns: pa.Schema) -> pa.Field:
    """The last column. A reindex gave it a new name, and may have left the old one before it."""
    return columns.field(-1)


def read_settings(notes: Sequence[lance.LanceFragment], fingerprint: Fingerprint) -> BankSettings:
    tables = (each.to_table(["id", "label"], filter=f"decision = '{_SETTING}'") for each in notes)
    values = {row["id"]: json.loads(row["label"]) for table in tables for row in table.to_pylist()}
    index = IndexSetting(**values[_INDEX_ID]) if _INDEX_ID in values else None
    is_current = index and index.encoder == fingerprint.digest  # A reindex left the row there.
    return BankSettings(values.get(_RENAMES_ID, {}), index if is_current else None)


def read(
    read_stored: Callable[[list[str]], pa.Table], wanted: Sequence[str], may_be_notes: bool
) -> pa.Table:
    """The wanted columns of today's format, and any that `read_stored` adds of its own accord.

    The two rows of settings look like purged samples, of which only the id is left.
    """
    stored = [name for name in wanted if name != "is_away"]
    needs_decision = "is_away" in wanted or ("label" in wanted and may_be_notes)
    if needs_decision and "decision" not in stored:
        stored.append("decision")
    table = read_stored(stored)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "locations" in columns:
        columns["locations"] = _typed_locations(table["locations"].combine_chunks())
    if "decision" in columns:
        decisions = table["decision"]
        is_setting = pc.equal(decisions, _SETTING).fill_null(False)
        columns["is_away"] = pc.ends_with(decisions, _AWAY).fill_null(False)
        plain_decisions = pc.replace_substring(decisions, _AWAY, "")
        columns["decision"] = pc.if_else(is_setting, REMOVED, plain_decisions)
        if "label" in columns:
            columns["label"] = pc.if_else(is_setting, "", table["label"])
    added = [name for name in table.column_names if name not in stored]
    return pa.table({name: columns[name] for name in (*wanted, *added)})


def _typed_locations(lists: pa.ListArray) -> pa.ListArray:
    source, uri, stamp, label, meta = lists.flatten().flatten()
    stamps = stamp.dictionary_encode()  # All locations in an archive share one.
    kind, state, archive, size, stale = pc.extract_regex(stamps.dictionary, _STAMP).flatten()
    is_file = pc.equal(kind, "")
    parsed = (
        state,
        pc.if_else(is_file, FILE, kind),
        pc.if_else(is_file, "", archive),
        pc.utf8_lpad(size, 1, "0").cast(pa.int64()),
        pc.equal(stale, "!"),
    )
    state, *typed = (values.take(stamps.indices) for values in parsed)
    locations = pa.StructArray.from_arrays([source, uri, state, label, meta, *typed], type=LOCATION)
    return pa.ListArray.from_arrays(pc.subtract(lists.offsets, lists.offsets[0]), locations)
