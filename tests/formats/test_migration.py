"""A bank in format 1 moves to today's format on its first write, and loses nothing."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raykb
from raykb import ids
from raykb.bank import columns, commits
from raykb.bank.migration import migrated
from raykb.bank.snapshot import Snapshot, file_of
from tests.bank.test_purge import found_in, words
from tests.formats import killed_migration
from tests.makers import counts, picture, put, samples

ENCODER = "timm:local-dir:encoder"


def format_of(bank):
    return Snapshot.open(bank.address).format


def migrate(bank):
    return migrated(Snapshot.open(bank.address))


def id_of(file):
    return ids.of(Path(file).read_bytes())


def contents(bank):
    """Each sample's vector, thumbnail and original, as Lance alone reads them."""
    table = lance.dataset(bank.address).to_table()
    rows = zip(*(table[c].to_pylist() for c in ("id", "thumbnail", "original", -1)), strict=True)
    return {id_: content for id_, *content in rows if content[-1]}


def exported(bank, **options):
    bank.export("again.parquet", **options)
    return {row["id"]: row for row in pq.read_table("again.parquet").to_pylist()}


def assert_nothing_lost(bank, expected, *, changed=(), has_index=True):
    """Compares with what release 0.1.0 read back, leaving out the samples that were to change."""
    before = {row["id"]: row for row in pq.read_table("export.parquet").to_pylist()}
    after = exported(bank)
    assert {id_ for id_ in before | after if before.get(id_) != after.get(id_)} == set(changed)
    for version, labels in expected["labels_by_version"].items():
        assert bank.info(at=int(version))["labels"] == labels
    assert bank.info(at="first")["version"] == 4
    assert Snapshot.open(bank.address).settings.renames["green"] == "lime"
    if has_index:
        assert bank.info()["index"] == expected["info"]["index"]
        found = bank.search(np.array(expected["queries"], np.float32), 10).ids
        assert np.mean(list(map(np.isin, found, expected["neighbors"]))) > 0.8


def add_a_picture(bank):
    new = put("more/green/new.png", picture("green", 99))
    assert counts(bank.add("more")) == {"added": 1}
    return [id_of(new)]


def relabel(bank):
    bank.relabel("upload:sent.png", to="gold")
    return [id_of("sent.png")]


def rename(bank):
    bank.relabel(label="yellow", to="gold")
    return [id_of("sent.png")]


def remove(bank):
    bank.remove("upload:sent.png")
    return [id_of("sent.png")]


def restore_a_sample(bank):
    bank.restore("first", removed := id_of("photos/blue/0001.png"))
    return [removed]


@pytest.mark.parametrize("write", [add_a_picture, relabel, rename, remove, restore_a_sample])
def test_the_first_write_migrates_with_nothing_lost(stored, expected, write):
    before = contents(stored)
    changed = write(stored)
    assert format_of(stored) == 2
    assert_nothing_lost(stored, expected, changed=changed)
    after = contents(stored)
    assert {id_ for id_ in before | after if before.get(id_) != after.get(id_)} <= set(changed)
    history = [(entry.time, entry.description, entry.tags) for entry in stored.history()]
    assert history[1:] == [(e["time"], e["description"], e["tags"]) for e in expected["history"]]


@pytest.mark.parametrize("drop", [False, True])
def test_a_change_of_the_index_migrates(stored, expected, drop):
    done = stored.index(drop=True) if drop else stored.index(recall=0.9)
    assert (format_of(stored), done.indexed) == (2, 0 if drop else 4200)
    assert_nothing_lost(stored, expected, has_index=False)
    assert stored.info()["index"] != expected["info"]["index"]
    assert stored.info(at=10)["index"] == expected["info"]["index"]


def test_an_unfinished_reindex_goes_on_and_migrates(mended):
    before = samples(mended)
    assert (format_of(mended), mended.reindex(ENCODER, fit="squash").encoded) == (1, 0)
    latest = Snapshot.open(mended.address)
    assert (latest.format, latest.fingerprint.fit, latest.vector.name) == (2, "squash", "vector")
    assert samples(mended) == before
    [answer] = mended.classify("album/blue/0002.png", k=1)
    assert answer.neighbors[0].id == id_of("album/blue/0002.png")
    assert answer.neighbors[0].distance < 1e-5


def test_what_changes_nothing_does_not_migrate(stored, expected):
    put("more/green/new.png", picture("green", 99))
    stored.add("more", dry_run=True), stored.remove("upload:sent.png", dry_run=True)
    stored.relabel("upload:sent.png", to="yellow"), stored.purge(dry_run=True)
    assert stored.info()["version"] == expected["info"]["version"]


def test_an_add_that_finds_nothing_new_does_not_migrate(stored):
    stored.restore(1)
    file = put("more/red/a.png", picture("red", 99)).resolve()
    stamp = f"{file.stat().st_size}-{file.stat().st_mtime_ns}"
    place = {"source": str(file.parents[1]), "uri": str(file), "stamp": stamp, "meta": "{}"}
    row = {"id": id_of(file), "label": "red", "locations": [place | {"label": "red"}]}
    row |= {"has_original": False, "vector": np.ones(32, np.float16)}
    dataset = lance.dataset(stored.address)
    dataset.insert(pa.Table.from_pylist([row], dataset.schema))
    again = stored.add("more")
    assert (counts(again), again.version, format_of(stored)) == (
        {"unchanged": 1},
        dataset.version,
        1,
    )


def test_the_marks_of_format_1_become_fields(mended, mended_facts):
    migrate(mended)
    rows = {row["id"]: row for row in lance.dataset(mended.address).to_table().to_pylist()}
    assert len(rows) == len(mended_facts["rows"])
    marks = set()
    for old in mended_facts["rows"]:
        new = rows[old["id"]]
        if old["decision"] == "setting":
            assert (new["label"], new["decision"], new["locations"]) == ("", "removed", [])
            continue
        assert old["decision"] == (f"{new['decision']}-away" if new["is_away"] else new["decision"])
        assert (old["label"], old["has_original"]) == (new["label"], new["has_original"])
        for was, now in zip(old["locations"], new["locations"], strict=True):
            kind = "" if now["kind"] == "file" else f"{now['kind']}:"
            size = f"${now['archive_size']}" if now["archive_size"] else ""
            stamp = kind + now["stamp"] + size + "!" * now["is_stale"]
            assert {name: now[name] for name in was} | {"stamp": stamp} == was
            assert now["archive"] == (now["stamp"][:16] if kind else "")
            marks |= {kind, size, now["is_stale"] and "stale", new["is_away"] and new["decision"]}
    assert marks >= {"member:", "$2", "stale", "relabelled", "kept"}


def test_a_decision_on_an_absent_file_still_holds_when_it_is_back(mended):
    Path("back").mkdir()
    shutil.move("absent", "back/red")
    assert mended.add("back").added == 2
    decided = {sample.id: (sample.label, sample.decision) for sample in samples(mended)}
    assert decided[id_of("back/red/0000.png")] == ("blue", "relabelled")
    assert decided[id_of("back/red/0001.png")] == ("red", "kept")


def test_no_vector_or_picture_is_copied(stored):
    before, after = Snapshot.open(stored.address), migrate(stored)
    assert after.version == before.version + 1
    for old, new in zip(before.fragments, after.fragments, strict=True):
        for column in ("vector", "thumbnail", "original"):
            assert file_of(old, before.dataset, column) == file_of(new, after.dataset, column)


def test_a_reindex_that_was_killed_at_its_last_step_migrates(mended, mended_facts):
    before = contents(mended)
    mended.restore(mended_facts["both_vectors"])
    latest = migrate(mended)
    assert [name for name in latest.dataset.schema.names if "vector" in name] == ["vector"]
    assert contents(mended) == before


def test_an_empty_bank_migrates(stored):
    stored.restore(1)
    assert add_a_picture(stored) == [sample.id for sample in samples(stored)]
    assert format_of(stored) == 2


def test_a_version_in_format_1_is_restored_whole_and_migrates_again(stored, expected):
    rename(stored), stored.index(drop=True), add_a_picture(stored)
    stored.restore(expected["info"]["version"])
    assert_nothing_lost(stored, expected)
    assert Snapshot.open(stored.address).settings.renames == {"green": "lime"}
    assert_nothing_lost(stored, expected, changed=relabel(stored))
    assert format_of(stored) == 2


@pytest.mark.parametrize(
    ("step", "call", "format_left"),
    [
        ("write columns", 1, 1),
        ("write columns", 5, 1),
        ("write settings", 1, 1),
        ("commit", 1, 1),
        ("open the new version", 1, 2),
    ],
)
def test_a_kill_during_the_migration_loses_nothing(stored, expected, step, call, format_left):
    command = [sys.executable, killed_migration.__file__, stored.address, step, str(call)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert format_of(stored) == format_left
    assert_nothing_lost(stored, expected)
    assert_nothing_lost(stored, expected, changed=rename(stored))

    stored.purge(yes=True)
    latest = Snapshot.open(stored.address)
    assert {str(file) for file in Path(stored.address, "data").iterdir()} <= commits.files_in_use(
        latest
    )
    assert len(list(Path(stored.address, "_settings").iterdir())) == 1


def test_writers_that_race_to_migrate_all_get_their_way(stored, expected):
    writes = [add_a_picture, rename, restore_a_sample]
    with ThreadPoolExecutor(len(writes)) as pool:
        changed = pool.map(lambda write: write(raykb.Bank(stored.address, engine="local")), writes)
    assert_nothing_lost(stored, expected, changed=[id_ for some in changed for id_ in some])


def before_the_commit(monkeypatch, action):
    commit = columns.commit

    def late_commit(*arguments, **options):
        monkeypatch.setattr(columns, "commit", commit)
        action()
        return commit(*arguments, **options)

    monkeypatch.setattr(columns, "commit", late_commit)


def test_a_migration_that_lost_its_race_takes_in_the_other_change(stored, monkeypatch):
    first = exported(stored, at="first")
    before_the_commit(monkeypatch, lambda: stored.restore("first"))
    latest = migrate(stored)
    assert (latest.format, latest.settings.renames, exported(stored)) == (2, {}, first)


def test_a_migration_whose_files_a_purge_took_writes_them_again(stored, monkeypatch):
    before, version = exported(stored), stored.info()["version"]

    def purge_and_go_back():
        stored.tag("kept", version)
        stored.purge(yes=True, keep="0s")
        stored.restore("kept")

    before_the_commit(monkeypatch, purge_and_go_back)
    assert (migrate(stored).format, exported(stored)) == (2, before)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_purge_leaves_no_byte_of_what_was_removed(mended, is_migrated):
    secret = picture("red", 666)
    past = Snapshot.open(mended.address).at(mended.info(at="unremoved")["version"])
    [row] = past.dataset.to_table(filter=f"id = '{ids.of(secret)}'").to_pylist()
    traces = words("secret-file", "first-secret-class", "second-secret-class", "red/0000.png")
    traces |= {"original": secret, "thumbnail": row["thumbnail"]}
    traces |= {"vector": np.float16(row["vector"]).tobytes()}
    before = samples(mended), contents(mended)
    if is_migrated:
        migrate(mended)
    assert found_in(mended, traces) == set(traces)

    assert mended.purge(yes=True).erased == 2
    assert not found_in(mended, traces)
    assert (samples(mended), contents(mended)) == before
    latest = Snapshot.open(mended.address)
    assert (latest.format, latest.settings.renames) == (2, {"green": "lime"})
    assert counts(mended.add("album/red/secret-file.png", label="red")) == {"overridden": 1}
