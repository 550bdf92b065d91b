"""The table in docs/adding.md, row by row."""

import shutil

import pytest
from typer.testing import CliRunner

from raykb import RaykbError, ids
from raykb.cli import app
from raykb.errors import StorageError
from raykb.io import storage
from tests.makers import class_folders, counts, picture, put, samples

RED = picture("red", 0)  # Stored as red/0000.png.


def run(*arguments):
    """What a command prints."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def sample(bank, data=RED):
    return next((each for each in samples(bank) if each.id == ids.of(data)), None)


def uris(bank):
    return [location.uri for location in sample(bank).locations]


def changes(bank, *sources, **options):
    """What an add did besides finding files unchanged. Repeating it must then do nothing."""
    foreseen = bank.add(*sources, dry_run=True, **options)
    tally = bank.add(*sources, **options)
    again = bank.add(*sources, **options)
    assert counts(foreseen) == counts(tally)
    assert (again.version, again.encoded) == (tally.version, 0)
    assert (foreseen.moved, foreseen.not_carried_over) == (tally.moved, tally.not_carried_over)
    found = counts(tally) | {"moved": tally.moved, "encoded": tally.encoded}
    return {name: number for name, number in found.items() if number and name != "unchanged"}


def test_unchanged_files_are_not_read(filled, photos, monkeypatch):
    version = filled.info()["version"]
    monkeypatch.delattr(storage, "read")
    tally = filled.add(photos)
    assert (counts(tally), tally.version) == ({"unchanged": 12}, version)


def test_a_touched_file_is_not_encoded_again(filled, photos):
    put(photos / "red/0000.png", RED)
    assert changes(filled, photos) == {}


@pytest.mark.parametrize(("row", "label", "shop"), [("rose,A", "rose", "A"), ("red,B", "red", "B")])
def test_a_new_label_or_meta_for_a_known_uri_is_followed(bank, photos, tiny, row, label, shop):
    manifest = put(photos / "list.csv", "path,label,shop\nred/0000.png,red,A")
    bank.add(manifest, encoder=tiny)
    put(manifest, f"path,label,shop\nred/0000.png,{row}")
    assert changes(bank, manifest) == {"relabelled": 1}
    [neighbor] = bank.classify(RED)[0].neighbors
    assert (neighbor.label, neighbor.meta) == (label, {"shop": shop})


def test_a_correction_from_a_manifest_outlasts_adding_the_folder_again(filled, photos):
    manifest = put(photos / "fixes.csv", "path,label\nred/0000.png,rose")
    assert changes(filled, manifest) == {"relabelled": 1}
    assert changes(filled, photos) == {}
    assert sample(filled).label == "rose"


def test_known_bytes_at_another_uri_add_a_location(filled, photos):
    put(photos / "red/copy.png", RED)
    assert changes(filled, photos) == {"duplicates": 1}
    assert uris(filled) == [f"{photos}/red/0000.png", f"{photos}/red/copy.png"]


def test_answers_show_where_a_renamed_file_is_now(filled, photos):
    (photos / "red/0000.png").rename(photos / "red/new.png")
    assert changes(filled, photos) == {"moved": 1}
    assert uris(filled) == [f"{photos}/red/new.png"]


@pytest.mark.parametrize("source", ["", "blue"])
def test_a_file_moved_to_another_class_is_relabelled(filled, photos, source):
    (photos / "red/0000.png").rename(photos / "blue/moved.png")
    assert changes(filled, photos / source) == {"relabelled": 1}
    assert (sample(filled).label, uris(filled)) == ("blue", [f"{photos}/blue/moved.png"])


@pytest.mark.usefixtures("row_by_row")
def test_a_copy_in_another_class_is_a_conflict_until_one_is_deleted(filled, photos):
    put(photos / "blue/copy.png", RED)
    assert changes(filled, photos) == {"conflicts": 1}
    [conflict] = filled.add(photos).conflicts
    assert conflict["label"] == sample(filled).label == "red"
    assert [each["label"] for each in conflict["locations"]] == ["red", "blue"]

    (photos / "red/0000.png").unlink()
    assert changes(filled, photos) == {"relabelled": 1}
    assert sample(filled).label == "blue"


@pytest.mark.parametrize("commit_every", [60, 1e-9])
@pytest.mark.usefixtures("row_by_row")
def test_within_one_run_the_smallest_uri_gives_the_label(bank, photos, tiny, commit_every):
    put(photos / "blue/copy.png", RED)
    tally = bank.add(photos / "red", photos / "blue", encoder=tiny, commit_every=commit_every)
    assert counts(tally) == {"added": 8, "conflicts": 1}
    assert sample(bank).label == "blue"


def test_a_file_listed_twice_under_two_labels_is_a_conflict(filled, photos):
    put(photos / "new.png", picture("red", 9))
    manifest = put(photos / "list.csv", "path,label\nnew.png,a\nnew.png,b\nnew.png,a")
    assert changes(filled, manifest) == {"added": 1, "duplicates": 1, "conflicts": 1, "encoded": 1}


def test_new_bytes_at_a_known_uri_replace_the_sample(filled, photos):
    put(photos / "red/0000.png", picture("red", 9))
    assert changes(filled, photos) == {"replaced": 1, "encoded": 1}
    assert (sample(filled), filled.info()["samples"]) == (None, 12)


def test_a_file_that_several_rows_or_sources_list_is_replaced_once(filled, photos):
    manifest = put(photos / "list.csv", "path,label\nred/0000.png,red\nred/0000.png,rose")
    filled.add(manifest)
    put(photos / "red/0000.png", picture("red", 9))
    assert changes(filled, manifest) == {"replaced": 1, "conflicts": 1, "encoded": 1}
    assert sample(filled) is None


def test_two_files_that_swap_their_bytes_lose_nothing(filled, photos):
    put(photos / "red/0000.png", picture("red", 1))
    put(photos / "red/0001.png", RED)
    assert changes(filled, photos) == {"replaced": 2}
    assert (uris(filled), filled.info()["samples"]) == ([f"{photos}/red/0001.png"], 12)


def test_a_reused_file_name_under_another_label_adds_a_sample(bank, tmp_path, tiny):
    for seed, label in enumerate(["cat", "dog", "cat"]):
        put(tmp_path / "card/IMG_1.png", picture("red", seed))
        found = changes(bank, tmp_path / "card", label=label, encoder=tiny)
        assert found == {"added": 1, "encoded": 1}
    assert bank.info()["labels"] == {"cat": 2, "dog": 1}


def test_a_lost_file_stays_unless_pruned(filled, photos):
    (photos / "red/0000.png").unlink()
    assert changes(filled, photos) == {}
    assert sample(filled)
    assert changes(filled, photos, prune=True) == {"pruned": 1}
    assert sample(filled) is None


def test_a_file_that_became_unreadable_keeps_its_sample(filled, photos):
    put(photos / "red/0000.png", b"damaged")
    assert changes(filled, photos, prune=True) == {"rejected": 1}
    assert sample(filled)


def test_prune_spares_the_locations_of_other_sources(filled, photos, tmp_path):
    filled.add(put(tmp_path / "more/red/copy.png", RED).parent.parent)
    (photos / "red/0000.png").unlink()
    assert changes(filled, photos, prune=True) == {"pruned": 1}
    assert uris(filled) == [f"{tmp_path}/more/red/copy.png"]


def test_pruning_over_a_tenth_needs_yes(filled, photos):
    shutil.rmtree(photos / "red")
    with pytest.raises(RaykbError, match=r"4 of the 12 .*--yes"):
        filled.add(photos, prune=True)
    assert filled.info()["samples"] == 12
    assert changes(filled, photos, prune=True, yes=True) == {"pruned": 4}


def test_a_dry_run_writes_nothing(bank, photos, tiny, tmp_path):
    assert counts(bank.add(photos, encoder=tiny, dry_run=True)) == {"added": 12}
    assert not (tmp_path / "bank").exists()


def test_keep_originals_also_copies_in_files_added_before(filled, photos):
    assert changes(filled, photos, keep_originals=True) == {"encoded": 12}
    stored = filled._open().dataset.to_table(columns=["id", "original"]).to_pylist()
    assert [ids.of(row["original"]) for row in stored] == [row["id"] for row in stored]
    assert len(stored) == 12


def test_a_read_error_fails_the_run_and_keeps_what_was_done(bank, tmp_path, tiny):
    photos = class_folders(tmp_path / "many", each=40)

    def lose_a_file(stage, done=0, total=None):
        if stage == "Adding":
            (photos / "red/0039.png").unlink(missing_ok=True)

    with pytest.raises(StorageError, match=r"red/0039\.png"):
        type(bank)(bank.address, progress=lose_a_file).add(photos, encoder=tiny)
    assert counts(bank.add(photos)) == {"unchanged": 96, "added": 23}


def test_files_that_were_passed_over_are_counted_by_suffix(filled, photos, tmp_path):
    for name in ("scans/1.dcm", "scans/2.DCM", "README", ".hidden"):
        put(photos / name, b"other")
    assert filled.add(photos).to_dict()["passed_over"] == {"": 1, ".dcm": 2}
    assert "Passed over 3 files" in (printed := run("add", filled.address, photos))
    assert "2 .dcm, 1 without a suffix" in printed
    with pytest.raises(RaykbError, match=r"no usable image .* 2 \.dcm"):
        filled.add(photos / "scans")


def test_the_command_takes_a_folder_of_images(filled, tmp_path):
    put(tmp_path / "train_images/7.png", picture("red", 70))
    manifest = put(tmp_path / "train.csv", "path,label\n7.png,red")
    assert "1 added" in run("add", filled.address, manifest, "--images", tmp_path / "train_images")


def test_mostly_unusable_files_fail_the_run(filled, photos):
    for number in range(101):
        put(photos / f"red/bad{number}.jpg", b"<html>")
    with pytest.raises(RaykbError, match=r"101 files .* rejected"):
        filled.add(photos)
