import shutil
from pathlib import Path

import pytest

from raykb import RaykbError, ids
from raykb.bank.snapshot import Snapshot
from raykb.errors import MissingOriginalsError
from tests.makers import (
    assert_encoded_by,
    class_folders,
    counts,
    hugging_face_file,
    picture,
    put,
    random_vectors,
    samples,
    tar_file,
    vector_file,
    watched,
)


def test_only_the_vectors_change(filled, photos, tmp_path, other_tiny):
    shard = tar_file(tmp_path / "a#b.tar", {"a.png": picture("red", 70), "a.cls": b"red"})
    filled.add(shard, hugging_face_file(tmp_path / "hf.parquet"))
    filled.add(kept := put(tmp_path / "kept/a.png", picture("red", 71)), keep_originals=True)
    kept.unlink()
    (photos / "red/0000.png").unlink()
    filled.add(photos, prune=True)
    before, version = samples(filled), filled.info()["version"]

    assert filled.reindex(other_tiny).encoded == 18
    assert samples(filled) == before
    assert_encoded_by(
        filled, other_tiny, [picture("red", 70), picture("red", 71), picture("blue", 101)]
    )
    latest = Snapshot.open(filled.address)
    assert [latest.at(n).fingerprint.dimension for n in (version, version + 1)] == [32, 48]
    assert sum(name.startswith("vector") for name in latest.dataset.schema.names) == 1
    assert not list(Path(filled.address).glob("_reindex/*"))
    assert (filled.reindex(other_tiny).version, filled.add(photos).encoded) == (latest.version, 0)


def test_missing_and_changed_originals_stop_the_switch(filled, photos, tiny, other_tiny):
    put(photos / "red/copy.png", picture("red", 2))
    filled.add(photos)
    (photos / "red/0000.png").unlink()
    put(photos / "red/0001.png", picture("red", 99))
    (photos / "red/0002.png").unlink()  # Its copy will do.
    with pytest.raises(MissingOriginalsError, match="--drop-missing") as stopped:
        filled.reindex(other_tiny)
    missing = {(Path(each["uri"]).name, each["reason"]) for each in stopped.value.missing}
    assert missing == {("0000.png", "missing"), ("0001.png", "changed")}
    assert (filled.info()["encoder"], filled.info()["samples"]) == (tiny, 12)

    done = filled.reindex(other_tiny, drop_missing=True)
    assert (done.encoded, len(done.dropped)) == (0, 2)
    assert (filled.info()["encoder"], filled.info()["samples"]) == (other_tiny, 10)


def test_drop_missing_never_empties_the_bank(filled, photos, tmp_path, tiny, other_tiny):
    filled.add(vector_file(tmp_path / "v.parquet", random_vectors(2, 32)), encoder=tiny)
    shutil.rmtree(photos)
    with pytest.raises(RaykbError, match="No sample's original"):
        filled.reindex(other_tiny, drop_missing=True)
    assert filled.info()["samples"] == 14


@pytest.mark.usefixtures("row_by_row")
def test_an_interrupted_reindex_resumes(filled, other_tiny):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        watched(filled, "Encoding", 8, interrupt).reindex(other_tiny)
    assert filled.reindex(other_tiny).encoded == 12 - 7


@pytest.mark.parametrize("moment", [("Encoding", 5), ("Switching", 0)])
@pytest.mark.usefixtures("row_by_row")
def test_changes_made_meanwhile_are_taken_in(filled, photos, other_tiny, moment):
    def change():
        put(photos / "red/new.png", picture("red", 50))
        put(photos / "green/0000.png", picture("green", 51))
        (photos / "red/0000.png").rename(photos / "blue/moved.png")
        filled.add(photos)

    watched(filled, *moment, change).reindex(other_tiny)
    assert filled.info()["labels"] == {"blue": 5, "green": 4, "red": 4}
    assert ids.of(picture("green", 0)) not in {sample.id for sample in samples(filled)}
    assert_encoded_by(filled, other_tiny, [file.read_bytes() for file in photos.glob("*/*")])


@pytest.mark.usefixtures("row_by_row")
def test_an_add_that_runs_through_the_switch_loses_nothing(filled, photos, tiny, other_tiny):
    class_folders(photos, each=4, first_seed=4)
    adding = watched(filled, "Adding", 6, lambda: filled.reindex(other_tiny))
    tally = adding.add(photos, encoder=tiny, commit_every=1e-9)
    assert counts(tally) == {"added": 12, "unchanged": 12}
    assert_encoded_by(filled, other_tiny, [file.read_bytes() for file in photos.glob("*/*")])
