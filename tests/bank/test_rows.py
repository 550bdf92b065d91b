import binascii
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from lance.fragment import write_fragments

from raykb.bank import commits, schema
from raykb.bank.commits import Command
from raykb.bank.rows import RowIndex
from raykb.bank.snapshot import ROW
from raykb.encoders import Fingerprint


@pytest.fixture
def empty(tmp_path):
    return commits.create(str(tmp_path / "bank"), schema.create(Fingerprint("none", 2)))


def random_ids(count, seed=0):
    digits = binascii.hexlify(np.random.default_rng(seed).bytes(16 * count))
    return pa.array(np.frombuffer(digits, "S32")).cast(pa.string())


def with_ids(bank, column):
    table = pa.table([column], schema=pa.schema([schema.ID]))
    fragments = write_fragments(table, bank.dataset, max_rows_per_file=schema.FRAGMENT_ROWS)
    return commits.update(bank, Command("test"), new_fragments=fragments)


def test_it_agrees_with_a_scan_as_it_moves_between_versions(empty):
    alike = [f"{number << 8:032x}" for number in range(5000)]  # All in one bucket.
    first = with_ids(with_ids(empty, random_ids(20_000)), pa.array(alike))
    second = with_ids(with_ids(first, random_ids(9000, seed=1)), random_ids(7, seed=2))
    thinned = [second.notes[n].delete_rows(range(0, 6, 2)) for n in (0, 1, 3)]
    third = commits.update(
        second, Command("test"), updated_fragments=thinned, removed_fragment_ids=[2]
    )
    wanted = [*second.dataset.to_table(["id"])["id"].to_pylist(), "f" * 32]
    index = RowIndex()
    for version in (first, second, third, second, empty, third, first):
        table = version.dataset.to_table(["id"], with_row_address=True)
        stored = dict(zip(table["id"].to_pylist(), table[ROW].to_pylist(), strict=True))
        rows, is_held = index.locate(version, wanted)
        assert dict(zip(np.array(wanted)[is_held], rows.tolist(), strict=True)) == stored


def test_looking_up_no_ids_reads_nothing(empty):
    bank = with_ids(empty, random_ids(10))
    bank.dataset.io_stats_incremental()
    assert RowIndex().fetch(bank, []) == {}
    assert bank.dataset.io_stats_incremental().read_bytes == 0
    assert not RowIndex().locate(bank, ["f" * 32])[1].any()
    assert bank.dataset.io_stats_incremental().read_bytes > 0


def test_building_it_takes_under_32_bytes_a_sample(empty):
    bank = with_ids(empty, random_ids(2_000_000))
    tracemalloc.start()
    try:
        RowIndex().load(bank)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 24 <= peak / 2_000_000 < 32
