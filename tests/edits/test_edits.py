"""Relabelling, removing and renaming, and what `add` makes of them afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

import raykb
from raykb import RaykbError, ids
from raykb.bank.snapshot import Snapshot
from raykb.edits.editor import Editor
from raykb.encoders.embedding import Decoder, Embedder
from raykb.records import Location, Record, meta_text
from raykb.shards.client import Scope
from raykb.shards.data import ShardData
from raykb.shards.parts import Part
from raykb.shards.shard import Shard
from tests.makers import (
    class_folders,
    clusters,
    counts,
    labels_by_name,
    picture,
    put,
    random_vectors,
    tar_file,
    vector_bank,
    vector_file,
    watched,
)

RED = ids.of(picture("red", 0))  # Stored as red/0000.png.
ODD = ["<script>", "=1+1", "it's", "007", "猫", "a' OR '1'='1", "100%_"]


def test_an_edit_shows_in_the_next_answer(filled):
    def nearest():
        return filled.classify(picture("red", 0), k=1)[0].neighbors[0]

    before = filled.info()["version"]
    edited = filled.relabel(RED, to=" crimson ")
    assert (edited.changed, edited.previous, edited.version) == (1, before, before + 1)
    assert (nearest().id, nearest().label) == (RED, "crimson")
    assert filled.relabel(RED, to="crimson").version == edited.version
    assert (filled.remove(RED).changed, filled.remove(RED).changed) == (1, 0)
    assert nearest().id != RED
    assert filled.info()["labels"] == {"blue": 4, "green": 4, "red": 3}


@pytest.mark.parametrize("seed", [0, 99], ids=["known", "new"])
def test_answers_show_the_latest_meta_that_an_upload_gave(filled, photos, seed):
    data, fingerprint = picture("red", seed), Snapshot.open(filled.address).fingerprint

    def shown_after_upload(**meta):
        record = Record(Location("", "sent.png", meta=meta_text(meta)), data=data)
        decoded = Decoder(fingerprint, thumbnails=True, keep_originals=True)(record)
        Editor(filled.address).upload(Embedder(fingerprint)([decoded]), "red", fingerprint)
        filled.add(photos, prune=True)
        return filled.classify(data, k=1)[0].neighbors[0].meta

    assert shown_after_upload(sku="1") == {"sku": "1"}
    assert shown_after_upload(sku="2") == {"sku": "2"}
    assert shown_after_upload() == {"sku": "2"}


def test_a_removed_sample_has_no_influence(tmp_path):
    vectors, labels = clusters(20)
    never = vector_bank(tmp_path / "never", vectors[:-7], labels[:-7])
    once = vector_bank(tmp_path / "once", vectors, labels)
    queries = clusters(5, seed=1)[0]
    once.classify(queries)  # Its shards now have to follow the edit.
    once.remove([f"v{n}" for n in range(113, 120)])
    for got, expected in zip(once.classify(queries), never.classify(queries), strict=True):
        assert (got.scores, got.confidence) == (expected.scores, expected.confidence)
    once.export(tmp_path / "all.parquet")
    assert pq.read_metadata(tmp_path / "all.parquet").num_rows == once.eval().count == 113


def test_a_shards_sums_follow_merges_and_edits_exactly(bank, tmp_path):
    vector_bank(tmp_path, random_vectors(9), None)
    shards = [Shard(bank.address, Part(number, 2)) for number in range(2)]
    for step in range(1, 12):
        bank.add(vector_file(tmp_path / "v.parquet", random_vectors(9, seed=step), first=9 * step))
        scope = Scope(bank.relabel(f"v{8 * step}", to="other").version)
        for number, shard in enumerate(shards):
            fresh = Shard(bank.address, Part(number, 2))
            followed, expected = (each.run(scope, ShardData.moments) for each in (shard, fresh))
            assert followed.digest() == expected.digest()


def test_samples_are_chosen_by_uri_label_or_meta(filled, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)
    assert filled.relabel("red/0001.png", photos / "blue/0001.png", to="x").changed == 2
    assert filled.remove(label="x", where={"source": str(photos)}).changed == 2

    bank = vector_bank(tmp_path / "odd", random_vectors(len(ODD)), ODD, Lot=ODD[::-1])
    for label, lot in zip(ODD, ODD[::-1], strict=True):
        assert bank.remove(label=label, dry_run=True).changed == 1
        assert bank.relabel(where={"lot": lot}, to=f"{label}!").changed == 1
    assert list(labels_by_name(bank).values()) == [f"{label}!" for label in ODD]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([RED, "f" * 32], {}, "No sample has the id f{32}, so nothing was changed"),
        ([RED, "0" * 32], {}, "No sample has the id 0{32}"),
        ([RED, "lost.png"], {}, "No sample has the id or uri lost.png"),
        ([RED], {"label": "blue"}, f"{RED}: no such sample has the label 'blue'"),
        ([], {"label": "Red"}, "No sample has the label 'Red'"),
        ([], {"where": {"lot": "7"}}, "No sample has lot '7'"),
        ([], {}, "Name the samples"),
    ],
)
def test_an_unknown_name_changes_nothing_and_is_named(filled, names, options, message):
    filled.relabel(label="green", to="lime")
    before = filled.info()
    with pytest.raises(RaykbError, match=message):
        filled.remove(names, **options)
    with pytest.raises(RaykbError, match=message):
        filled.relabel(names, to="x", **options)
    assert filled.info() == before


def test_a_dry_run_counts_and_writes_nothing(filled):
    before = filled.info()
    assert filled.relabel(label="red", to="blue", dry_run=True).changed == 4
    assert filled.remove(RED, dry_run=True).changed == 1
    assert filled.restore(1, dry_run=True).changed == 12
    assert filled.info() == before


def test_add_keeps_a_persons_decision(filled, photos):
    filled.relabel(RED, to="crimson")
    filled.remove(photos / "blue/0000.png")
    before = filled.info()
    assert counts(filled.add(photos)) == {"unchanged": 10, "overridden": 2}
    assert filled.info() == before

    (photos / "red/0000.png").rename(photos / "green/moved.png")
    (photos / "blue/0000.png").rename(photos / "green/also.png")
    tally = filled.add(photos, prune=True, yes=True)
    assert (tally.overridden, tally.encoded, filled.info()["labels"]) == (2, 0, before["labels"])


def test_a_removal_outlasts_the_loss_of_its_file(filled, photos):
    filled.remove(RED)
    (photos / "red/0000.png").unlink()
    filled.add(photos, prune=True)
    put(photos / "red/back.png", picture("red", 0))
    assert counts(filled.add(photos)) == {"unchanged": 11, "overridden": 1}


def test_a_rename_applies_to_new_samples_and_leaves_sources_their_say(filled, photos, tmp_path):
    shard = tar_file(tmp_path / "a.tar", {"a.png": picture("red", 70), "a.cls": b"red"})
    for old, new in (("red", "swap"), ("blue", "red"), ("swap", "blue")):
        assert filled.relabel(label=old, to=new).changed == 4
    put(photos / "red/new.png", picture("red", 71))
    (photos / "blue/0000.png").rename(photos / "green/moved.png")
    assert counts(filled.add(photos, shard)) == {"added": 2, "relabelled": 1, "unchanged": 11}
    assert filled.info()["labels"] == {"blue": 6, "green": 5, "red": 3}
    assert counts(filled.add(photos, shard)) == {"unchanged": 14}


def test_a_test_set_may_use_a_classs_old_name(filled, photos):
    filled.relabel(label="red", to="crimson")
    assert filled.eval(photos, k=3).per_class["crimson"]["recall"] == 1


@pytest.mark.usefixtures("row_by_row")
def test_a_rename_during_an_add_holds_for_its_samples_too(filled, tmp_path):
    more = class_folders(tmp_path / "more", first_seed=50)
    tally = watched(filled, "Adding", 3, lambda: filled.relabel(label="red", to="blue")).add(more)
    assert (counts(tally), filled.info()["labels"]) == ({"added": 12}, {"blue": 16, "green": 8})


def test_concurrent_editors_lose_no_edit(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(48), ["old"] * 48)

    def edit(first):
        own = raykb.Bank(bank.address)
        for n in range(first, 48, 4):
            own.remove(f"v{n}") if n % 3 else own.relabel(f"v{n}", to=f"new {n}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, range(4)))
    assert labels_by_name(bank) == {f"v{n}": f"new {n}" for n in range(0, 48, 3)}
    assert len(bank.history()) == 48 + 2
    assert bank.search(np.ones(8), k=100).ids.shape == (1, 16)
