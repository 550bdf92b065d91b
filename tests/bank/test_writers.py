import dataclasses
from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa
import pytest

import raykb
from raykb import RaykbError
from raykb.bank import commits, schema
from raykb.bank.commits import Command
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.encoders import Fingerprint
from tests.makers import random_vectors, samples, vector_file


def test_writers_racing_to_create_a_bank_all_get_version_one(tmp_path):
    for attempt in range(20):
        addresses = [str(tmp_path / str(attempt))] * 3
        with ThreadPoolExecutor(3) as pool:
            schemas = [schema.create(Fingerprint("none", 2)) for _ in addresses]
            made = list(pool.map(commits.create, addresses, schemas))
        assert {(bank.version, bank.origin) for bank in made} == {(1, made[0].origin)}


@pytest.mark.usefixtures("row_by_row")
def test_overlapping_adds_at_once_store_each_sample_once(bank, tmp_path):
    vectors = random_vectors(60)
    files = [
        vector_file(tmp_path / f"{n}.parquet", vectors[n : n + 30], first=n) for n in (0, 15, 30)
    ]

    def add(file):
        return raykb.Bank(bank.address).add(file, encoder="none", commit_every=1e-9)

    with ThreadPoolExecutor(3) as pool:
        assert sum(tally.added for tally in pool.map(add, files)) == 60
    stored = samples(bank)
    assert len(stored) == len({sample.id for sample in stored}) == 60
    assert sum(len(sample.locations) for sample in stored) == 90


@pytest.mark.parametrize("after_a_rename", [False, True])  # That commit writes the schema anew.
def test_a_change_is_decided_again_when_another_came_first(filled, after_a_rename):
    if after_a_rename:
        filled.relabel(label="red", to="crimson")
    snapshot = Snapshot.open(filled.address)
    id_, label = (first := samples(filled)[0]).id, first.label

    def append(suffix, meanwhile=()):
        def decide(stored):
            for interloper in meanwhile:
                append(interloper)
            sample = dataclasses.replace(stored[id_], label=stored[id_].label + suffix)
            return Change({id_: sample}), None

        Writer(filled.address, snapshot.fingerprint, Command("test")).change([id_], decide)

    append("-slow", meanwhile=iter(["-fast"]))
    assert samples(filled)[0].label == f"{label}-fast-slow"


def test_a_rename_and_its_samples_are_decided_again_when_another_came_first(filled, monkeypatch):
    commit = commits.commit

    def after_others(*arguments, **options):
        monkeypatch.undo()
        filled.relabel(label="blue", to="navy")
        filled.relabel(next(s.id for s in samples(filled) if s.label == "green"), to="red")
        return commit(*arguments, **options)

    monkeypatch.setattr(commits, "commit", after_others)
    renamed = filled.relabel(label="red", to="crimson")
    assert filled.info()["labels"] == {"crimson": 5, "green": 3, "navy": 4}
    latest = Snapshot.open(filled.address)
    assert latest.settings.renames == {"blue": "navy", "red": "crimson"}
    assert latest.at(renamed.version - 1).settings.renames == {"blue": "navy"}
    assert filled.info(at=renamed.version - 1)["labels"]["red"] == 5


@pytest.mark.usefixtures("row_by_row")
def test_small_commits_are_compacted_unasked(bank, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(100))
    bank.add(file, encoder="none", commit_every=1e-9)
    assert len(Snapshot.open(bank.address).dataset.get_fragments()) <= 16
    assert sorted(s.locations[0].uri for s in samples(bank)) == sorted(f"v{n}" for n in range(100))


def test_a_newer_format_is_refused(tmp_path):
    future = pa.schema([schema.ID], metadata={schema.FORMAT_KEY: str(schema.FORMAT + 1)})
    lance.write_dataset(future.empty_table(), tmp_path)
    with pytest.raises(RaykbError, match="Upgrade raykb"):
        raykb.Bank(tmp_path).info()
