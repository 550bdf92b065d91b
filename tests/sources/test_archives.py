import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raykb
from raykb import RaykbError
from raykb.io import storage
from tests.makers import (
    counts,
    hugging_face_file,
    picture,
    random_vectors,
    samples,
    tar_file,
    vector_file,
)


@pytest.fixture
def shard(tmp_path):
    members = {
        "a/1.cls": b"007\n",
        "a/1.png": picture("red"),
        "a/2.jpg": b"not a picture",
        "a/2.cls": b"007",
        "a/3.png": picture("blue"),
        "a/3.json": json.dumps({"label": "sky", "shop": "Köln"}).encode(),
    }
    return tar_file(tmp_path / "shards/0.tar", members)


def test_a_tar_shard_pairs_images_with_their_labels(bank, shard, tiny):
    assert counts(bank.add(shard.parent, encoder=tiny)) == {"added": 2, "rejected": 1}
    found = {(s.locations[0].uri, s.label, s.locations[0].meta) for s in samples(bank)}
    assert found == {
        (f"{shard}#a/1.png", "007", "{}"),
        (f"{shard}#a/3.png", "sky", '{"shop": "Köln"}'),
    }


def test_an_unchanged_archive_is_not_opened_again(bank, tmp_path, tiny, monkeypatch):
    members = {"1.cls": b"007", "1.png": picture("red"), "2.cls": b"sky", "2.png": picture("blue")}
    shard = tar_file(tmp_path / "0.tar", members)
    version = bank.add(shard, encoder=tiny).version
    monkeypatch.delattr(storage, "Reader")
    again = bank.add(shard, prune=True)
    assert (counts(again), again.version, again.labels) == (
        {"unchanged": 2},
        version,
        {"007": 1, "sky": 1},
    )


def test_a_rewritten_archive_encodes_only_its_new_images(bank, shard, tiny):
    bank.add(shard, encoder=tiny)
    members = {"a/1.png": picture("red"), "a/1.cls": b"8", "b.png": picture("green"), "b.cls": b"9"}
    again = bank.add(tar_file(shard, members), prune=True, yes=True)
    assert (counts(again), again.encoded) == ({"added": 1, "relabelled": 1, "pruned": 1}, 1)
    assert bank.info()["labels"] == {"8": 1, "9": 1}


@pytest.mark.parametrize("size", [1024, 1100, 2000])
def test_a_cut_tar_fails_the_run(bank, shard, tiny, size):
    os.truncate(shard, size)
    with pytest.raises(RaykbError, match="not a whole tar file"):
        bank.add(shard, encoder=tiny)


def test_a_member_whose_name_is_not_utf_8_is_rejected(filled, tmp_path):
    shard = tar_file(
        tmp_path / "0.tar", {"caf\udce9.png": picture("red", 70), "b.png": picture("red", 71)}
    )
    assert counts(filled.add(shard, label="red")) == {"added": 1, "rejected": 1}


def test_an_archive_that_failed_the_run_fails_it_again(bank, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(400) * (np.arange(400) % 2)[:, None])
    for _ in range(2):
        with pytest.raises(RaykbError, match="200 files"):
            bank.add(file, encoder="none")


@pytest.mark.usefixtures("row_by_row")
def test_an_interrupted_reading_of_an_archive_is_not_taken_for_whole(bank, tmp_path):
    def interrupt(stage, done=0, total=None):
        if done == 50:
            raise KeyboardInterrupt

    bank.add(file := vector_file(tmp_path / "v.parquet", random_vectors(100)), encoder="none")
    with pytest.raises(KeyboardInterrupt):
        raykb.Bank(bank.address, progress=interrupt).add(file, label="oops")
    assert "oops" in bank.info()["labels"]
    bank.add(file)
    assert "oops" not in bank.info()["labels"]


def test_files_in_one_folder_that_share_vectors_each_keep_their_say(bank, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    vector_file(folder / "a.parquet", random_vectors(100))
    bank.add(folder, encoder="none")
    overlap = vector_file(folder / "b.parquet", random_vectors(100)[:5], ["other"] * 5)
    first, second = bank.add(folder), bank.add(folder)
    assert (len(first.conflicts), second.version) == (5, first.version)
    overlap.unlink()
    bank.add(folder, prune=True)
    assert bank.info()["labels"] == {f"c{number}": 20 for number in range(5)}


def test_rows_that_shift_replace_nothing(bank, tmp_path):
    table = pq.read_table(vector_file(file := tmp_path / "v.parquet", random_vectors(100))).drop(
        "path"
    )
    for rows in (table, table[50:]):
        pq.write_table(rows, file)
        bank.add(file, encoder="none")
    assert bank.info()["samples"] == 100
    bank.add(file, prune=True, yes=True)
    assert bank.info()["samples"] == 50


def test_hugging_face_parquet_gives_class_names(bank, tmp_path, tiny):
    bank.add(hugging_face_file(tmp_path / "hf.parquet"), encoder=tiny)
    assert bank.info()["labels"] == {"blue": 2, "red": 3}
    assert bank.classify(picture("blue", 99), k=1)[0].neighbors[0].meta["path"].startswith("blue")


def test_a_folder_that_mixes_splits_is_refused(bank, tmp_path):
    for split in ("train", "test"):
        vector_file(tmp_path / f"{split}-00000.parquet", random_vectors(3))
    with pytest.raises(RaykbError, match="train and test files"):
        bank.add(tmp_path, encoder="none")


def test_bad_vectors_are_rejected_and_shift_no_row(bank, tmp_path):
    rows = [[1, 0], [np.nan, 1], [0, 0], [1, 2, 3], None, [0, 5]]
    table = pa.table({"path": list("abcdef"), "label": list("uvwxyz"), "vector": rows})
    pq.write_table(table, tmp_path / "v.parquet")
    tally = bank.add(tmp_path / "v.parquet", encoder="none")
    assert [each["uri"] for each in tally.rejected] == list("bcde")
    assert [a.label for a in bank.classify(np.eye(2), k=1)] == ["u", "z"]


def test_two_files_of_vectors_may_reuse_paths(bank, tmp_path):
    for seed in range(2):
        file = vector_file(tmp_path / f"{seed}.parquet", random_vectors(4, seed=seed))
        assert counts(bank.add(file, encoder="none")) == {"added": 4}
    assert bank.info()["samples"] == 8


def test_a_repeated_vector_row_is_stored_once(bank, tmp_path):
    table = pa.table({"path": list("aaa"), "label": list("xxy"), "vector": [[1.0, 2.0]] * 3})
    pq.write_table(table, tmp_path / "v.parquet")
    tally = bank.add(tmp_path / "v.parquet", encoder="none")
    assert counts(tally) == {"added": 1, "duplicates": 1, "conflicts": 1}


def test_vectors_without_a_fingerprint_need_their_encoder_named(filled, tmp_path, tiny):
    file = vector_file(tmp_path / "v.parquet", random_vectors(3, 32))
    for bank in (filled, raykb.Bank(tmp_path / "new")):
        with pytest.raises(RaykbError, match="does not say which encoder"):
            bank.add(file)
    with pytest.raises(RaykbError, match=r"length 8, but .* length 32"):
        filled.add(vector_file(tmp_path / "short.parquet", random_vectors(3)), encoder=tiny)
    assert filled.add(file, encoder=tiny).added == 3


def test_an_export_makes_a_bank_with_the_same_answers(filled, tmp_path):
    filled.export(file := tmp_path / "all.parquet")
    assert pq.read_schema(file).names == ["id", "uri", "label", "meta", "vector"]
    copy = raykb.Bank(tmp_path / "copy")
    copy.add(file)
    ours, theirs = (bank.classify(picture("red", 50))[0].neighbors for bank in (filled, copy))
    assert [(n.uri, n.meta, n.distance) for n in ours] == [
        (n.uri, n.meta, n.distance) for n in theirs
    ]


def test_an_export_of_another_encoder_is_refused(filled, photos, tmp_path, tiny):
    padded = raykb.Bank(tmp_path / "padded")
    padded.add(photos, encoder=tiny, fit="pad")
    padded.export(file := tmp_path / "padded.parquet")
    for use in (filled.add, filled.classify):
        with pytest.raises(RaykbError, match=r"differs .* in: fit"):
            use(file)
