"""Whatever comes between the writing of a chunk and its commit, an id is stored once."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import raykb
from raykb.bank import commits
from raykb.ingest.recent_ids import IdSet
from tests.makers import counts, random_vectors, samples, stored_vectors, vector_bank, vector_file


@given(st.lists(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 30), max_size=20)))
def test_an_id_set_has_what_a_set_has(batches):
    ids, plain = IdSet(), set()
    for batch in batches:
        values = np.array(batch, np.uint64)
        assert ids.may_have(values).tolist() == [value in plain for value in batch]
        ids.add(values)
        plain.update(batch)


def test_rows_that_another_writer_stored_first_are_left_out(tmp_path, monkeypatch):
    vectors = random_vectors(30)
    bank, update = vector_bank(tmp_path, vectors[:5], None), commits.update
    theirs = vector_file(tmp_path / "theirs.parquet", vectors[10:20], first=10)

    def after_another_add(*arguments, **options):
        monkeypatch.undo()
        raykb.Bank(bank.address).add(theirs)
        return update(*arguments, **options)

    monkeypatch.setattr(commits, "update", after_another_add)
    result = bank.add(vector_file(tmp_path / "ours.parquet", vectors[5:], first=5))
    assert counts(result) == {"added": 15, "duplicates": 10}
    stored = dict(zip(*stored_vectors(bank), strict=True))
    assert len(samples(bank)) == len(stored) == 30
    for sample in samples(bank):
        given_vector = vectors[int(sample.locations[0].uri[1:])]
        assert stored[sample.id] @ given_vector > 0.999 * np.linalg.norm(given_vector)


def test_a_commit_whose_reply_was_lost_stores_nothing_twice(bank, tmp_path, monkeypatch):
    update = commits.update

    def lose_the_reply(*arguments, **options):
        monkeypatch.undo()
        assert update(*arguments, **options)

    monkeypatch.setattr(commits, "update", lose_the_reply)
    bank.add(vector_file(tmp_path / "v.parquet", random_vectors(10)), encoder="none")
    assert [len(sample.locations) for sample in samples(bank)] == [1] * 10
