import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import raykb
from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.index import Index
from raykb.bank.purge_mark import PurgeMark
from raykb.bank.snapshot import Snapshot
from raykb.bank.switch import Switch, write_column
from raykb.encoders import Fingerprint
from raykb.search import approximate
from raykb.search.quantiser import Quantiser
from tests.makers import clusters, stored_vectors, vector_bank, vector_file, watched


def drawn(each, seed):
    """Forty classes whose vectors, like an encoder's, vary most in a few directions."""
    vectors, labels = clusters(each, classes=40, seed=seed, noise=0.4, dimension=64)
    return vectors / np.sqrt(np.arange(1, 65)), labels


QUERIES = drawn(2, seed=9)[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    bank = vector_bank(tmp_path_factory.mktemp("indexed"), *drawn(500, seed=0))
    done = bank.index()
    assert (done.indexed, done.recall >= 0.97) == (20_000, True)
    return bank


@pytest.fixture
def indexed(original, tmp_path):
    return raykb.Bank(shutil.copytree(original.address, tmp_path / "bank"), engine="local")


def more(tmp_path, each, seed):
    return vector_file(tmp_path / f"{seed}.parquet", *drawn(each, seed), first=seed * 10**5)


def recall(bank, k=200, **options):
    found, true = (bank.search(QUERIES, k, exact=exact, **options) for exact in (False, True))
    for ids, distances, true_ids, true_distances in zip(
        found.ids, found.distances, true.ids, true.distances, strict=True
    ):
        assert (distances[np.isin(ids, true_ids)] == true_distances[np.isin(true_ids, ids)]).all()
    return np.mean([np.isin(*pair).mean() for pair in zip(true.ids, found.ids, strict=True)])


def missing_codes(bank):
    snapshot = Snapshot.open(bank.address)
    return Index.of(snapshot).missing(snapshot)


@pytest.mark.parametrize(("k", "shards"), [(10, 1), (200, 1), (200, 3), (1000, 1)])
def test_it_finds_most_neighbors_at_their_exact_distances(original, k, shards):
    assert recall(original, k, shards=shards) >= 0.95


def test_it_is_used_unless_exact_is_asked_for(indexed, monkeypatch):
    asked, propose = [], approximate.IndexedBlocks._propose
    monkeypatch.setattr(
        approximate.IndexedBlocks, "_propose", lambda *call: asked.append(1) or propose(*call)
    )
    indexed.search(QUERIES, exact=True), indexed.search(QUERIES, at=2)
    assert not asked
    indexed.search(QUERIES)
    assert asked
    assert indexed.index(drop=True).indexed == 0
    assert (indexed.info()["index"], recall(indexed)) == (None, 1)


def test_a_lower_target_takes_less_effort(indexed):
    before, done = indexed.info()["index"], indexed.index(recall=0.6)
    assert done.lists * done.candidates < before["lists"] * before["candidates"]
    assert 0.55 < recall(indexed) < 0.97
    assert [entry.description for entry in indexed.history(3)][:2] == ["index", "index"]


def test_it_follows_adds_edits_and_a_purge_without_training(indexed, tmp_path, monkeypatch):
    monkeypatch.delattr(Quantiser, "train")
    indexed.search(QUERIES)  # Its shard now has to follow.
    indexed.add(more(tmp_path, 200, seed=1), encoder="none")
    for seed in range(2, 10):  # Too small for codes until they are merged.
        indexed.add(more(tmp_path, 15, seed))
    assert [f.count_rows() for f in Snapshot.open(indexed.address).fragments] == [
        20_000,
        8000,
        4800,
    ]
    assert (missing_codes(indexed), recall(indexed) >= 0.95) == ([], True)

    nearest = indexed.search(QUERIES[:1], 2).ids[0]
    indexed.relabel(nearest[0], to="mended")
    removed = indexed.remove(nearest[1])
    found = indexed.search(QUERIES[:1], 200)
    assert (found.labels[0, 0], nearest[1] in found.ids) == ("mended", False)
    indexed.restore(removed.previous)
    assert nearest[1] in indexed.search(QUERIES[:1], 2).ids

    indexed.remove(label="c1")
    assert "c1" not in indexed.search(QUERIES, 200).labels
    assert recall(indexed) >= 0.95
    before = set(Path(indexed.address).glob("_index/*/*.codes"))
    indexed.purge(yes=True)
    after = set(Path(indexed.address).glob("_index/*/*.codes"))
    assert (len(after), before & after, missing_codes(indexed)) == (3, set(), [])
    assert recall(raykb.Bank(indexed.address)) >= 0.95


def test_adds_and_an_index_at_once_leave_nothing_uncoded(indexed, tmp_path, monkeypatch):
    watched(indexed, "Measuring recall", 0, lambda: indexed.add(more(tmp_path, 110, 1))).index()
    update = commits.update

    def after_another_index(*arguments, **changes):
        monkeypatch.undo()
        indexed.index(recall=0.96)
        return update(*arguments, **changes)

    assert missing_codes(indexed) == []
    monkeypatch.setattr(commits, "update", after_another_index)
    indexed.add(more(tmp_path, 110, seed=2))
    assert missing_codes(indexed) == []


def test_it_is_not_used_for_another_encoders_vectors(indexed):
    before, (names, vectors) = Snapshot.open(indexed.address), stored_vectors(indexed)
    encoder, mark = Fingerprint("none", 64, weights="other"), PurgeMark.read(indexed.address)
    switch = Switch(indexed.address, encoder, Command("reindex"), mark)
    switch.staging.add(pa.array(names), -vectors)
    assert Index.of(before) and not list(switch.waiting(before))
    assert not Index.of(switch.commit(before, lambda jobs: [(j, write_column(j)) for j in jobs]))
