import dataclasses
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykb.bank.commits import Command
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.shards.parts import Part, bytes_in_memory
from raykb.shards.shard import Shard
from tests.makers import brute_force, random_vectors, samples, stored_vectors, vector_file


@given(st.integers(0, 10**6), st.integers(1, 500), st.integers(1, 150))
def test_the_shares_of_a_fragment_cover_each_row_once(fragment, rows, shards):
    shares = (Part(number, shards).share(fragment, rows) for number in range(shards))
    assert sorted(row for share in shares for row in share) == list(range(rows))


def edit(bank, changed):
    snapshot = Snapshot.open(bank.address)
    writer = Writer(bank.address, snapshot.fingerprint, Command("test"))
    writer.change(changed, lambda _: (Change(changed), None))
    return writer.snapshot.version


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_shards_follow_adds_edits_deletions_and_compaction(bank, tmp_path, shards):
    generator, queries = np.random.default_rng(0), random_vectors(3, seed=99)
    for step in range(12):
        rows = random_vectors(20, seed=step)
        bank.add(vector_file(tmp_path / f"{step}.parquet", rows), encoder="none")
        stored = samples(bank)
        gone, moved = (stored[n] for n in generator.choice(len(stored), 2, replace=False))
        edit(bank, {gone.id: None, moved.id: dataclasses.replace(moved, label=f"step {step}")})

        found = bank.search(queries, k=300, shards=shards)
        labels = {sample.id: sample.label for sample in samples(bank)}
        expected = brute_force(*stored_vectors(bank), queries[0], 300)
        assert found.ids[0].tolist() == [id_ for _, id_ in expected]
        assert found.labels[0].tolist() == [labels[id_] for _, id_ in expected]


def test_a_shard_reads_its_share_and_then_only_what_changed(bank, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(8000, 512))
    version = bank.add(file, encoder="none").version
    shard = Shard(bank.address, Part(1, 4))
    first = shard.load(version)
    share = bytes_in_memory(Snapshot.open(bank.address)) / 4
    assert first.bytes_held == pytest.approx(share, rel=0.05)
    assert first.bytes_read == pytest.approx(share, rel=0.2)

    everything = {sample.id: dataclasses.replace(sample, label="new") for sample in samples(bank)}
    second = shard.load(edit(bank, everything))
    assert second.labels == {"new": 2000}
    assert second.bytes_read - first.bytes_read < share / 20
    assert shard.load(version).labels == first.labels


def test_an_older_version_brings_deleted_samples_back(filled):
    before = filled.info()["version"]
    shard = Shard(filled.address, Part())
    assert shard.load(edit(filled, {samples(filled)[0].id: None})).labels.total() == 11
    assert shard.load(before).labels.total() == 12


def test_a_bank_made_anew_at_the_same_path_is_not_mistaken_for_the_old(bank, tmp_path):
    for label in ("old", "new"):
        shutil.rmtree(bank.address, ignore_errors=True)
        bank.add(vector_file(tmp_path / "v.parquet", [[1, 0]], [label]), encoder="none")
        assert bank.search([[1, 0]]).labels.tolist() == [[label]]
