import os
from collections import Counter
from pathlib import Path

import pytest

from raykb import RaykbError, sources
from tests.makers import put


def labels(root, *files, **options):
    for file in files:
        put(root / file, b"x")
    [entry] = sources.locate([root])
    records = sources.listing(
        entry, sources.SourceOptions(suggested_command="raykb add shop", **options)
    )
    return {Path(record.location.uri).name: record.location.label for record in records}


def test_the_label_is_the_path_to_the_images_folder(tmp_path):
    files = "fruit/apple/a.JPG", "007/b.png", "cafe\u0301 /c.heic"
    assert labels(tmp_path, *files) == {"a.JPG": "fruit/apple", "b.png": "007", "c.heic": "café"}
    assert labels(tmp_path, label_depth=1)["a.JPG"] == "fruit"


def test_a_flat_folder_takes_its_own_name_or_the_label_given(tmp_path):
    assert labels(tmp_path / "cats", "a.jpg") == {"a.jpg": "cats"}
    assert labels(tmp_path / "cats", label=" pets ") == {"a.jpg": "pets"}


def test_hidden_and_other_files_are_ignored(tmp_path):
    clutter = "a/._x.jpg", ".git/y.jpg", "__MACOSX/a/z.jpg", "a/notes.txt"
    assert labels(tmp_path, "a/x.jpg", *clutter) == {"x.jpg": "a"}


def test_a_link_to_an_enclosing_folder_is_not_followed_forever(tmp_path):
    put(tmp_path / "a/x.jpg", b"x")
    (tmp_path / "a/again").symlink_to(tmp_path)
    assert labels(tmp_path) == {"x.jpg": "a"}


@pytest.mark.parametrize("other", ["Test/cat/b.jpg", "val/b.jpg", "scripts/run.py"])
def test_a_root_of_splits_is_refused_with_the_likely_command(tmp_path, other):
    with pytest.raises(RaykbError, match=f"Did you mean: raykb add shop {tmp_path}/train$"):
        labels(tmp_path, "train/cat/a.jpg", other)


def test_a_class_may_be_called_train(tmp_path):
    assert labels(tmp_path, "train/a.jpg", "bus/b.jpg") == {"a.jpg": "train", "b.jpg": "bus"}


def test_queries_need_no_labels_and_may_hold_splits(tmp_path):
    found = labels(tmp_path, "train/a/x.jpg", "test/a/y.jpg", labelled=False)
    assert found == {"x.jpg": "", "y.jpg": ""}


def test_files_that_cannot_be_stored_are_rejected_unread(filled, photos):
    os.truncate(put(photos / "red/huge.jpg", b""), 200_000_001)
    put(photos / "red" / os.fsdecode(b"caf\xe9.jpg"), b"x")
    reasons = [each["reason"] for each in filled.add(photos).rejected]
    assert "not valid UTF-8" in reasons[0]
    assert "limit of 200 MB" in reasons[1]


@pytest.mark.parametrize(
    "name", ["#recycle", "@Recycle", "$RECYCLE.BIN", "lost+found", "#snapshot"]
)
def test_a_systems_own_folders_are_ignored(tmp_path, name):
    assert labels(tmp_path, "a/x.jpg", f"{name}/a/y.jpg", f"a/{name}/z.jpg") == {"x.jpg": "a"}


def test_files_that_are_passed_over_are_counted_by_suffix(tmp_path):
    for name in ("a/x.jpg", "a/Thumbs.db", "a/.DS_Store", "b/1.dcm", "b/2.DCM", "b/IM0001"):
        put(tmp_path / name, b"x")
    passed_over = Counter()
    [entry] = sources.locate([tmp_path])
    assert len(list(sources.listing(entry, sources.SourceOptions(), passed_over))) == 1
    assert passed_over == {".dcm": 2, "": 1}


def test_dangling_links_are_rejected_by_name_and_prune_nothing(filled, photos, tmp_path):
    (photos / "red/0000.png").unlink()
    links = [photos / "red/0000.png", photos / "red/loop.png", photos / "yellow"]
    for link, target in zip(links, [tmp_path / "gone.png", links[1], "unmounted"], strict=True):
        link.symlink_to(target)
    tally = filled.add(photos, prune=True, yes=True)
    assert [each["uri"] for each in tally.rejected] == list(map(str, links))
    assert all("link" in each["reason"] for each in tally.rejected)
    assert filled.info()["samples"] == 12


def test_classes_may_have_a_splits_word_in_their_names(tmp_path):
    found = labels(tmp_path, "train station/a.jpg", "test tube/b.jpg", "test_1/c.jpg")
    assert found == {"a.jpg": "train station", "b.jpg": "test tube", "c.jpg": "test_1"}
