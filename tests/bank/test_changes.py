import pytest

from raykb.bank import commits
from raykb.bank.changes import changed_by
from raykb.bank.snapshot import Snapshot
from tests.makers import random_vectors, samples, vector_bank, vector_file


@pytest.fixture
def nine(tmp_path):
    return vector_bank(tmp_path, random_vectors(9), ["a", "b", "c"] * 3)


def ids_of(bank, *uris):
    return {sample.id for sample in samples(bank) if sample.locations[0].uri in uris}


def recorded(bank, version):
    changed = changed_by(Snapshot.open(bank.address).at(version))
    return changed and (set(changed.written.to_pylist()), set(changed.edited), changed.edited_count)


def test_each_commit_says_which_samples_it_changed(nine, tmp_path):
    added = nine.add(vector_file(tmp_path / "more.parquet", random_vectors(2, seed=1), first=9))
    one, two, renamed = ids_of(nine, "v1"), ids_of(nine, "v2"), ids_of(nine, "v0", "v3", "v6")
    edits = nine.relabel("v1", to="c"), nine.remove("v2"), nine.relabel(label="a", to="z")
    assert recorded(nine, added.version) == (ids_of(nine, "v9", "v10"), set(), 0)
    assert [recorded(nine, edit.version) for edit in edits] == [
        (set(), one, 1),
        (two, two, 1),
        (set(), renamed, 3),
    ]
    assert recorded(nine, nine.restore(added.version).version) is None


def test_a_large_edit_lists_some_ids_and_counts_all(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(1500), ["a"] * 1500)
    _, edited, count = recorded(bank, bank.relabel(label="a", to="b").version)
    assert (len(edited), count) == (commits.RECORDED_IDS, 1500)
    assert edited < {sample.id for sample in samples(bank)}


def test_a_tagged_version_keeps_its_record_through_a_purge_which_changes_no_sample(nine):
    edit = nine.relabel("v1", to="c")
    nine.tag("kept")
    nine.remove("v2")
    purged = nine.purge(yes=True, keep="0s")
    assert recorded(nine, edit.version) == (set(), ids_of(nine, "v1"), 1)
    assert recorded(nine, purged.version) == (set(), set(), 0)


def test_merging_fragments_changes_no_sample(bank, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(20))
    last = bank.add(file, encoder="none", commit_every=1e-9).version
    written = [id_ for version in range(1, last + 1) for id_ in recorded(bank, version)[0]]
    assert len(Snapshot.open(bank.address).fragments) < 8
    assert sorted(written) == sorted(sample.id for sample in samples(bank))
