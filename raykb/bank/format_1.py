"""Reading what release 0.1 stored as if it were in today's format."""

import pyarrow as pa
import pyarrow.compute as pc

from raykb.records import FILE, LOCATION

LOCATIONS = pa.list_(pa.struct(list(LOCATION)[:5]))

# A stamp held several values: "12-34", "12-34!", "member:ab-cd", "vector:ab-cd$100", "upload:".
_STAMP = (
    r"^(?:(?P<kind>member|vector|upload):)?"
    r"(?P<state>(?P<archive>[^-$!]*)[^$!]*)\$?(?P<archive_size>\d*)(?P<stale>!?)$"
)


def upgraded(table: pa.Table) -> pa.Table:
    """The same rows, with today's columns in place of those that format 1 stored differently."""
    if "locations" not in table.schema.names:
        return table
    locations = _typed(table["locations"].combine_chunks())
    return table.set_column(table.schema.get_field_index("locations"), "locations", locations)


def _typed(lists: pa.ListArray) -> pa.ListArray:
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


def stored(table: pa.Table) -> pa.Table:
    """The reverse of `upgraded`."""
    if "locations" not in table.schema.names:
        return table
    lists = table["locations"].combine_chunks()
    source, uri, state, label, meta, kind, _, size, is_stale = lists.flatten().flatten()
    stamp = pc.binary_join_element_wise(
        pc.if_else(pc.equal(kind, FILE), "", pc.binary_join_element_wise(kind, "", ":")),
        state,
        pc.if_else(pc.equal(size, 0), "", pc.binary_join_element_wise("", size.cast("str"), "$")),
        pc.if_else(is_stale, "!", ""),
        "",
    )
    flat = pa.StructArray.from_arrays([source, uri, stamp, label, meta], type=LOCATIONS.value_type)
    locations = pa.ListArray.from_arrays(lists.offsets, flat)
    return table.set_column(table.schema.get_field_index("locations"), "locations", locations)
