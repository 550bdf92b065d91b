import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader

import raykb
from raykb import RaykbError, ids
from raykb.bank import commits
from raykb.bank.snapshot import Snapshot
from tests.makers import (
    assert_encoded_by,
    class_folders,
    counts,
    picture,
    put,
    random_vectors,
    samples,
    stored_vectors,
    vector_bank,
    vector_file,
    watched,
)

SECRET = picture("red", 666)


def everything_under(bank):
    """The bytes of each file, and of each Lance file also its values, which may be compressed."""
    for file in filter(Path.is_file, Path(bank.address).rglob("*")):
        yield file.read_bytes()
        if file.suffix == ".lance":
            sink, table = pa.BufferOutputStream(), LanceFileReader(str(file)).read_all().to_table()
            with pa.ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
            yield sink.getvalue().to_pybytes()


def found_in(bank, traces):
    contents = list(everything_under(bank))
    return {name for name, trace in traces.items() if any(trace in each for each in contents)}


def stored_row(bank, address=None):
    rows = Snapshot.open(address or bank.address).dataset.to_table().to_pylist()
    return next(row for row in rows if row["id"] == ids.of(SECRET))


def die(*_, **__):
    raise SystemExit


@pytest.mark.usefixtures("row_by_row")
def test_nothing_but_the_id_is_left(filled, photos, other_tiny, monkeypatch):
    secret = put(photos / "red/confidential-name.png", SECRET)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(commits, "update", die)  # As if killed between writing and committing.
        filled.add(secret, keep_originals=True)
    put(Path(filled.address, "data/.tmpHalfWritten"), SECRET)
    filled.add(secret, keep_originals=True)
    fragments = len(Snapshot.open(filled.address).fragments)
    filled.add(class_folders(photos, first_seed=20), commit_every=1e-9)
    assert len(Snapshot.open(filled.address).fragments) < fragments + 12
    with pytest.raises(SystemExit):
        watched(filled, "Switching", 0, die).reindex(other_tiny)
    filled.relabel(secret, to="private")
    filled.tag("old")

    [staging] = Path(filled.address, "_reindex").iterdir()
    row, (_, staged) = stored_row(filled), stored_row(filled, str(staging)).values()
    traces = {
        "vector": np.float16(row["vector"]).tobytes(),
        "staged": np.float16(staged).tobytes(),
        "thumbnail": row["thumbnail"],
        "original": SECRET,
        "uri": b"confidential-name",
        "label": b"private",
    }
    filled.remove(secret)
    assert found_in(filled, traces) == set(traces)
    others = set(samples(filled))

    purged = filled.purge(yes=True)
    assert (purged.erased, purged.versions_kept, purged.tags_dropped) == (1, 0, ["old"])
    assert found_in(filled, traces | {"id": ids.of(SECRET).encode()}) == {"id"}
    assert set(samples(filled)) == others
    assert [(e.version, e.description) for e in filled.history()] == [(purged.version, "purge")]
    with pytest.raises(RaykbError, match="was purged"):
        filled.restore(2)

    tally = filled.add(photos)
    assert (counts(tally), tally.encoded) == ({"unchanged": 24, "overridden": 1}, 0)
    assert not found_in(filled, traces)
    assert filled.reindex(other_tiny).encoded == 0  # The other staged vectors are still good.
    assert_encoded_by(filled, other_tiny, [picture("blue", 21)])


def test_it_asks_first_and_can_spare_tagged_and_recent_versions(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(9), None)
    bank.tag("first")
    old = bank.remove("v0").version
    time.sleep(3)
    recent = bank.remove("v1").version
    bank.remove("v2")
    with pytest.raises(
        RaykbError, match="3 removed samples and 5 old versions with the tags first"
    ):
        bank.purge()
    assert bank.purge(yes=True, keep="2s").versions_kept == 3
    assert [bank.search(np.ones(8), at=at).ids.size for at in ("first", recent, None)] == [9, 7, 6]
    with pytest.raises(RaykbError, match="was purged"):
        bank.info(at=old)
    with pytest.raises(RaykbError, match="such as 30d"):
        bank.purge(yes=True, keep="30")


def test_a_tag_on_the_current_samples_stays(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(9), None)
    bank.remove("v0")
    bank.tag("live")
    purged = bank.purge(yes=True)
    assert (purged.tags_dropped, bank.info(at="live")["version"]) == ([], purged.version)


def test_an_add_whose_files_a_purge_took_writes_them_again(filled, tmp_path, monkeypatch):
    update = commits.update

    def after_a_purge(*arguments, **changes):
        monkeypatch.undo()
        filled.purge(yes=True)
        return update(*arguments, **changes)

    monkeypatch.setattr(commits, "update", after_a_purge)
    assert filled.add(class_folders(tmp_path / "more", first_seed=50)).added == 12
    assert len(set(stored_vectors(filled)[0])) == len(samples(filled)) == 24


@pytest.mark.parametrize("stage", ["Encoding", "Switching"])
def test_a_reindex_outlasts_a_purge(filled, photos, other_tiny, stage):
    def purge():
        filled.remove(photos / "blue/0000.png")
        filled.purge(yes=True)

    watched(filled, stage, 0, purge).reindex(other_tiny)
    assert_encoded_by(filled, other_tiny, [picture("red", 0), picture("blue", 1)])
    assert filled.info()["samples"] == 11


@pytest.mark.usefixtures("row_by_row")
def test_adds_and_edits_beside_repeated_purges_lose_nothing(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(20), None)
    file = vector_file(tmp_path / "more.parquet", random_vectors(80, seed=1), first=20)
    with ThreadPoolExecutor(2) as pool:
        adding = pool.submit(raykb.Bank(bank.address).add, file, commit_every=1e-9)
        for number in range(20):
            purging = pool.submit(raykb.Bank(bank.address).purge, yes=True)
            bank.remove(f"v{number}")
            assert purging.result().versions_dropped
        assert counts(adding.result()) == {"added": 80}
    found = bank.search(np.ones(8), k=200)
    assert sorted(found.uris[0]) == sorted(f"v{number}" for number in range(20, 100))


def words(*texts):
    return {text: text.encode() for text in texts}


def test_a_removed_class_leaves_none_of_its_names(tmp_path):
    labels = ["first-name"] * 3 + ["cat"] * 3
    bank = vector_bank(tmp_path, random_vectors(6), labels)
    bank.relabel(label="first-name", to="second-name")
    bank.relabel(label="second-name", to="third-name")
    bank.relabel(label="cat", to="feline")
    bank.remove(label="third-name")
    names = words("first-name", "second-name", "third-name")
    assert found_in(bank, names) == set(names)
    bank.purge(yes=True)
    assert not found_in(bank, names)

    # The removed samples stay out, and the other class keeps its new name.
    more = vector_file(tmp_path / "more.parquet", random_vectors(1, seed=1), ["cat"], first=6)
    bank.add(tmp_path / "bank.parquet", more)
    assert bank.info()["labels"] == {"feline": 4}
    assert not found_in(bank, names)


def test_a_sample_that_left_a_removed_class_does_not_keep_its_name(filled, photos):
    filled.relabel(label="red", to="private-name")
    filled.relabel(photos / "red/0000.png", to="blue")
    filled.remove(label="private-name")
    filled.purge(yes=True)
    assert not found_in(filled, words("private-name"))
    assert counts(filled.add(photos)) == {"unchanged": 8, "overridden": 4}
    assert filled.info()["labels"] == {"blue": 5, "green": 4}


def test_the_uri_and_label_of_a_pruned_copy_are_erased(bank, photos, tiny):
    copy = put(photos / "withdrawn-class/withdrawn-file.png", picture("red", 0))
    bank.add(photos, encoder=tiny)
    copy.unlink()
    bank.add(photos, prune=True)
    before = set(samples(bank))
    bank.purge(yes=True)
    assert not found_in(bank, words("withdrawn-class", "withdrawn-file"))
    assert set(samples(bank)) == before


def test_the_description_of_a_commit_that_was_cut_off_is_erased(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(4), ["private-name", "a", "a", "a"])
    bank.remove(label="private-name")
    latest = min(Path(bank.address, "_versions").glob("*.manifest"))
    put(f"{latest}#1", latest.read_bytes())  # Lance writes it under such a name, then links it.
    bank.purge(yes=True)
    assert not found_in(bank, words("private-name"))
