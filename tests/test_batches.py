import numpy as np

from raykb import batches
from raykb.records import MEMBER, Location, Record


def test_records_come_back_from_any_slice_of_their_table():
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    records = [
        Record(Location("s", "a", label="é\0b"), data=b"bytes"),
        Record(Location("s", "b"), "id", vector=np.array([1, 2], np.float32), piece_size=3),
        Record(Location("s", "c", kind=MEMBER, archive="x"), pixels=pixels, thumbnail=b"jpeg"),
        Record(Location("s", "d"), error="broken"),
        Record(Location("s", "e"), vector=np.array([3, 4], np.float32)),
    ]
    table = batches.to_table(records)
    for start in range(len(records) + 1):
        assert repr(batches.to_records(table[start:], (2, 2, 3))) == repr(records[start:])
