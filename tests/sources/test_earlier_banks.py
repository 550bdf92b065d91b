"""Archives that release 0.1.0 added: skipped where it read them rightly, and mended where not."""

import os

import pytest

from raykb import ids, sources
from raykb.pipelines import steps
from raykb.records import MEMBER, Location, Record
from raykb.sources import Archive
from tests.makers import counts, put, samples, tar_file
from tests.sources.pictures import BLUE, MASKS, RED, RIGHT, parquet_file

PLAIN = {f"{number:02}.txt": b"" for number in range(40)}  # More than a look at the start shows.


@pytest.fixture
def add_as_released(bank, tiny, monkeypatch):
    """Stores what that release took from an archive, as (place, image, label), under its stamp."""

    def add_as_released(file, rows):
        status = os.stat(file)
        state = f"{status.st_size}-{status.st_mtime_ns}", str(file), (None, None, None)
        name, state = (ids.of(repr(part).encode())[:16] for part in (str(file), state))
        stamp = f"{name}-{state}"
        whole = Location(str(file), str(file), stamp, kind=MEMBER, archive=name)
        records = [
            Record(whole._replace(uri=f"{file}#{place}", label=label), data=image)
            for place, image, label in rows
        ]
        records[-1].piece_size = len(records)
        archive = Archive(whole, {0: len(records)})
        with monkeypatch.context() as patch:
            patch.setattr(sources, "listing", lambda *_, **__: iter([archive]))
            patch.setattr(steps, "read_archive", lambda *_: iter(records))
            return bank.add(file, encoder=tiny).version

    return add_as_released


def test_an_archive_that_was_read_rightly_stays_as_it_is(bank, add_as_released, tmp_path):
    shard = tar_file(tmp_path / "0.tar", {"0.png": RED, "0.cls": b"red"})
    table = parquet_file(tmp_path / "0.parquet", {"image": [BLUE], "label": ["blue"]})
    add_as_released(shard, [("0.png", RED, "red")])
    version = add_as_released(table, [(0, BLUE, "blue")])
    again = bank.add(shard, table, prune=True)
    assert (counts(again), again.version) == ({"unchanged": 2}, version)


@pytest.mark.parametrize(
    "members",
    [
        PLAIN | {"a.1.png": RED, "a.1.cls": b"red", "a.2.png": BLUE, "a.2.cls": b"blue"},
        {"0.png": RED, "0.cls": b"red", "0.next.cls": b"blue", "1.png": BLUE, "1.cls": b"blue"},
    ],
)
def test_a_repeated_add_mends_the_labels_of_a_shard(bank, add_as_released, tmp_path, members):
    shard = tar_file(tmp_path / "0.tar", members)
    add_as_released(shard, [(name, members[name], "blue") for name in members if ".png" in name])
    mended = bank.add(shard)
    assert (counts(mended), mended.encoded) == ({"relabelled": 1, "unchanged": 1}, 0)
    assert {sample.id: sample.label for sample in samples(bank)} == RIGHT
    assert bank.add(shard).version == mended.version


def test_masks_that_were_taken_for_samples_are_pruned(add, add_as_released, tmp_path):
    shard = tar_file(tmp_path / "0.tar", {"0.jpg": RED, "0.png": MASKS[0], "0.cls": b"red"})
    table = parquet_file(
        tmp_path / "0.parquet", {"mask": MASKS[1:], "img": [BLUE], "label": ["blue"]}
    )
    add_as_released(shard, [("0.jpg", RED, "red"), ("0.png", MASKS[0], "red")])
    add_as_released(table, [(0, MASKS[1], "blue")])
    assert add(shard, table, prune=True, yes=True) == RIGHT


def test_float_labels_of_an_archive_stay_and_are_scored(bank, add_as_released, tmp_path):
    table = parquet_file(tmp_path / "0.parquet", {"image": [RED, BLUE], "label": [0.0, 1.0]})
    version = add_as_released(table, [(0, RED, "0.0"), (1, BLUE, "1.0")])
    assert bank.eval(table, k=1).accuracy == 1
    again = bank.add(table)
    assert (counts(again), again.version) == ({"unchanged": 2}, version)


@pytest.mark.parametrize("renamed", [{}, {"0.0": "red", "1.0": "blue"}])
def test_whole_numbers_follow_the_float_classes_of_the_bank(bank, add, tmp_path, renamed):
    put(tmp_path / "a.png", RED), put(tmp_path / "b.png", BLUE)
    rows = '{"path": "a.png", "label": "0.0"}\n{"path": "b.png", "label": "1.0"}'
    add(table := put(tmp_path / "m.jsonl", rows))  # As that release read the numbers.
    for old, new in renamed.items():
        bank.relabel(label=old, to=new)
    put(table, rows.replace('"0.0"', "0.0").replace('"1.0"', "1.0"))
    assert counts(bank.add(table)) == {"unchanged": 2}
    assert bank.eval(table, k=1).accuracy == 1


def test_a_whole_number_with_a_class_of_its_own_stays_there(bank, add, tmp_path):
    put(tmp_path / "set/1/a.png", RED), put(tmp_path / "set/1.0/b.png", BLUE)
    assert add(tmp_path / "set") == add(tmp_path / "set") == {ids.of(RED): "1", ids.of(BLUE): "1.0"}
    assert bank.eval(tmp_path / "set", k=1).accuracy == 1
