"""A bank and a patch model that release 0.1.0 wrote must open whole in every later one.

The archive is never written again. `make.py` in it shows how it was made, and `expected.json` has
what that release read back.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import raykb
from raykb import ids
from raykb.bank.snapshot import Snapshot
from tests.makers import picture, put, samples


def id_of(file):
    return ids.of(Path(file).read_bytes())


def files_of(bank):
    return {file: file.read_bytes() for file in Path(bank.address).rglob("*") if file.is_file()}


def test_samples_keep_their_ids_uris_labels_meta_and_vectors(stored):
    stored.export("again.parquet")
    before, after = (
        pq.read_table(file).sort_by("id").to_pylist()
        for file in ("export.parquet", "again.parquet")
    )
    assert len(after) == 4211
    assert after == before


def test_versions_and_tags_are_kept(stored, expected):
    assert [entry.to_dict() for entry in stored.history()] == expected["history"]
    for version, labels in expected["labels_by_version"].items():
        assert stored.info(at=int(version))["labels"] == labels
    assert stored.info(at="first")["version"] == 4


def test_thumbnails_and_originals_are_kept(stored, expected):
    rows = Snapshot.open(stored.address).dataset.to_table(["id", "thumbnail", "original"])
    thumbnails = {r["id"]: ids.of(r["thumbnail"]) for r in rows.to_pylist() if r["thumbnail"]}
    assert thumbnails == expected["thumbnails"]
    assert set(rows["original"].drop_null().to_pylist()) == {
        Path(file).read_bytes() for file in ("sent.png", "extra/a.png", "photos/blue/0000.png")
    }


def test_search_finds_the_same_neighbors_with_and_without_the_index(stored, expected):
    queries = np.array(expected["queries"], np.float32)
    assert stored.info()["index"] == expected["info"]["index"]
    assert stored.search(queries, 10, exact=True).ids.tolist() == expected["neighbors"]
    found = stored.search(queries, 10).ids
    assert np.mean(list(map(np.isin, found, expected["neighbors"]))) > 0.8


def test_its_encoder_gives_an_image_the_stored_vector(stored):
    [answer] = stored.classify("sent.png", vote="majority", k=1)
    assert (answer.label, answer.neighbors[0].id) == ("yellow", id_of("sent.png"))
    assert answer.neighbors[0].distance < 1e-5


def test_reading_writes_nothing(stored):
    before = files_of(stored)
    stored.classify("sent.png"), stored.history(), stored.export("again.parquet")
    assert files_of(stored) == before


def test_a_later_add_respects_the_relabel_the_rename_and_the_removal(stored):
    new = put("photos/green/new.png", picture("green", 99))
    assert stored.add("photos").added == 1
    labels = {sample.id: sample.label for sample in samples(stored)}
    assert labels[id_of("photos/red/0000.png")] == "blue"
    assert labels[id_of(new)] == "lime"
    assert id_of("photos/blue/0001.png") not in labels


def test_the_patch_model_gives_the_same_answers(expected):
    for file, scores, confidence in expected["patch_answers"]:
        [answer] = raykb.PatchModel("patches.model", engine="local").classify(file)
        assert answer.scores == pytest.approx(scores, abs=1e-3)
        assert answer.confidence == pytest.approx(confidence, abs=1e-3)
