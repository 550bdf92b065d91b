"""Sources, folders and files that were moved, and those that only look so."""

import shutil

import pytest

from raykb import RaykbError, ids
from raykb.bank.writer import Writer
from raykb.ingest import reconciler
from tests.bank.test_purge import die, found_in
from tests.ingest.test_new_bytes import resaved
from tests.ingest.test_repeating_add import RED, changes, run, sample, uris
from tests.makers import (
    COLORS,
    class_folders,
    picture,
    put,
    random_vectors,
    samples,
    tar_file,
    vector_file,
)

OTHER = picture("red", 90)


def all_uris(bank):
    return sorted(location.uri for each in samples(bank) for location in each.locations)


def assert_mirrors(bank, folder):
    """The bank has one location for each file, with that file's sample, and nothing else."""
    stored = [(location.uri, each.id) for each in samples(bank) for location in each.locations]
    assert sorted(stored) == sorted((str(f), ids.of(f.read_bytes())) for f in folder.rglob("*.png"))


def rename(path, name):
    return path.rename(path.with_name(name))


def lose_one_and_replace_one(folder):
    (folder / "blue/0000.png").unlink()
    put(folder / "red/0000.png", OTHER)
    return folder


def listing(folder, name="list.csv"):
    rows = (f"{f.relative_to(folder)},{f.parent.name},A" for f in sorted(folder.rglob("*.png")))
    return put(folder / name, "\n".join(["path,label,shop", *rows]))


def test_a_renamed_source_is_followed(filled, photos):
    pictures = rename(photos, "pictures")
    assert filled.add(pictures, dry_run=True).moved_sources == [
        {"from": str(photos), "to": str(pictures)}
    ]
    assert changes(filled, pictures) == {"moved": 12}
    assert_mirrors(filled, pictures)


def test_a_renamed_source_has_its_files_pruned_and_replaced(filled, photos):
    pictures = lose_one_and_replace_one(rename(photos, "pictures"))
    found = changes(filled, pictures, prune=True)
    assert found == {"moved": 10, "replaced": 1, "pruned": 1, "encoded": 1}
    assert_mirrors(filled, pictures)


def test_a_later_prune_finds_what_was_lost_in_a_move(filled, photos):
    pictures = lose_one_and_replace_one(rename(photos, "pictures"))
    assert "10 moved" in run("add", filled.address, pictures)
    assert filled.info()["samples"] == 12
    assert changes(filled, rename(pictures, "again"), prune=True) == {"moved": 11, "pruned": 1}


def test_decisions_outlast_a_move_with_re_saved_files(filled, photos):
    filled.relabel(photos / "red/0000.png", to="crimson")
    filled.remove(photos / "blue/0000.png", photos / "blue/0001.png")
    before = filled.info()["labels"]
    pictures = rename(photos, "pictures")
    for file in (pictures / "red/0000.png", pictures / "blue/0000.png"):
        put(file, resaved(file.read_bytes()))
    assert changes(filled, pictures) == {"moved": 9, "overridden": 1, "replaced": 2, "encoded": 2}
    assert filled.info()["labels"] == before
    filled.purge(yes=True)
    assert not found_in(filled, {"uri": b"blue/0001.png", "re-saved": b"blue/0000.png"})


def test_a_file_that_became_unreadable_in_a_move_keeps_its_sample(filled, photos):
    pictures = rename(photos, "pictures")
    put(pictures / "red/0000.png", b"damaged")
    assert changes(filled, pictures, prune=True) == {"moved": 11, "rejected": 1}
    assert uris(filled) == [f"{pictures}/red/0000.png"]


def test_pruning_over_a_tenth_of_a_moved_source_needs_yes(filled, photos):
    pictures = rename(photos, "pictures")
    shutil.rmtree(pictures / "red")
    with pytest.raises(RaykbError, match=r"4 of the 12 .*--yes"):
        filled.add(pictures, prune=True)
    assert filled.info()["samples"] == 12
    assert changes(filled, pictures, prune=True, yes=True) == {"pruned": 4}
    assert_mirrors(filled, pictures)


def test_naming_part_of_a_moved_source_prunes_nothing_outside_it(filled, photos):
    pictures = rename(photos, "pictures")
    parts = pictures / "red", pictures / "green"
    assert changes(filled, *parts, prune=True, yes=True) == {"moved": 8}
    assert changes(filled, pictures / "blue", prune=True) == {"moved": 4}
    assert_mirrors(filled, pictures)


def test_a_renamed_class_folder_that_is_a_source_gives_its_new_name(bank, photos, tiny):
    bank.add(photos / "red", encoder=tiny)
    rouge = rename(photos / "red", "rouge")
    put(rouge / "0000.png", OTHER)
    assert changes(bank, rouge) == {"relabelled": 3, "replaced": 1, "encoded": 1}
    assert bank.info()["labels"] == {"rouge": 4}


@pytest.mark.parametrize(("depth", "counted"), [(None, "relabelled"), (1, "moved")])
def test_a_renamed_subfolder_is_followed(bank, tmp_path, tiny, depth, counted):
    class_folders(tmp_path / "all/things")
    bank.add(root := tmp_path / "all", label_depth=depth, encoder=tiny)
    rouge = rename(root / "things/red", "rouge")
    put(rouge / "0000.png", OTHER)
    (rouge / "0001.png").unlink()
    found = changes(bank, root, label_depth=depth, prune=True)
    assert found == {counted: 2, "replaced": 1, "pruned": 1, "encoded": 1}
    assert_mirrors(bank, root)


def test_one_file_saved_from_a_deleted_folder_replaces_nothing(bank, photos, tiny):
    bank.add(photos, label="x", encoder=tiny)
    (photos / "red/0000.png").rename(photos / "blue/saved.png")
    shutil.rmtree(photos / "red")
    assert changes(bank, photos, label="x") == {"moved": 1}
    assert bank.info()["samples"] == 12


def test_a_file_may_move_to_another_source(filled, photos, tmp_path):
    (more := tmp_path / "more/red").mkdir(parents=True)
    (photos / "red/0000.png").rename(more / "a.png")
    assert changes(filled, more.parent) == {"moved": 1}
    assert uris(filled) == [f"{more}/a.png"]


@pytest.mark.parametrize("with_its_images", [True, False])
def test_a_moved_manifest_is_followed(bank, photos, tiny, with_its_images):
    bank.add(manifest := listing(photos), encoder=tiny)
    manifest.unlink()
    folder = lose_one_and_replace_one(rename(photos, "pictures") if with_its_images else photos)
    found = changes(bank, listing(folder, "new.csv"), prune=True)
    assert found == {"replaced": 1, "pruned": 1, "encoded": 1} | (
        {"moved": 10} if with_its_images else {}
    )
    assert_mirrors(bank, folder)


@pytest.mark.parametrize("kind", ["folder", "manifest"])
def test_corrections_outlast_their_manifest_and_a_move(bank, photos, tiny, kind):
    def source(folder):
        return folder if kind == "folder" else folder / "list.csv"

    listing(photos)
    bank.add(source(photos), encoder=tiny)
    bank.add(fixes := put(photos / "fixes.csv", "path,label\nred/0000.png,rose"))
    fixes.unlink()
    assert changes(bank, source(photos), prune=True) == {}
    pictures = rename(photos, "pictures")
    changes(bank, source(pictures), prune=True)
    assert (sample(bank).label, set(uris(bank))) == ("rose", {f"{pictures}/red/0000.png"})


def test_a_file_that_two_sources_list_is_replaced_once_after_a_move(filled, photos):
    filled.add(listing(photos))
    pictures = rename(photos, "pictures")
    put(pictures / "red/0000.png", OTHER)
    assert changes(filled, pictures) == {"moved": 11, "replaced": 1, "encoded": 1}
    assert sample(filled) is None


@pytest.mark.parametrize("named", ["the shard", "its folder", "its renamed folder"])
def test_a_moved_archive_is_followed(bank, tmp_path, tiny, named):
    members = {f"{seed}.png": picture("red", seed) for seed in range(12)}
    old = tar_file(tmp_path / "shards/0.tar", members)
    bank.add(old if named == "the shard" else old.parent, label="red", encoder=tiny)
    if named == "its renamed folder":
        new = rename(old.parent, "parts") / old.name
    else:
        new = rename(old, "1.tar")
    del members["1.png"]
    tar_file(new, members | {"0.png": OTHER})
    found = changes(bank, new if named == "the shard" else new.parent, label="red", prune=True)
    assert found == {"moved": 10, "replaced": 1, "pruned": 1, "encoded": 1}
    assert all_uris(bank) == sorted(f"{new}#{name}" for name in members)


def test_a_moved_file_of_vectors_is_followed(bank, tmp_path):
    vectors = random_vectors(12)
    bank.add(old := vector_file(tmp_path / "old.parquet", vectors), encoder="none")
    vectors[0] += 1
    new = vector_file(rename(old, "new.parquet"), vectors[:11])
    assert changes(bank, new, prune=True) == {"moved": 10, "replaced": 1, "pruned": 1}
    assert all_uris(bank) == sorted(f"v{number}" for number in range(11))


def test_a_copy_of_a_source_loses_nothing(filled, photos, tmp_path):
    copy = lose_one_and_replace_one(shutil.copytree(photos, tmp_path / "copy"))
    found = changes(filled, copy, prune=True, yes=True)
    assert found == {"duplicates": 10, "added": 1, "encoded": 1}
    assert len(all_uris(filled)) == 12 + 11


@pytest.mark.parametrize("case", ["empty mount point", "the mount point", "new times", "few files"])
def test_a_source_that_may_be_unmounted_loses_nothing(bank, tmp_path, tiny, case):
    disk = tmp_path / "disk"
    old = class_folders(disk if case == "the mount point" else disk / "photos")
    bank.add(old, encoder=tiny)
    copying = shutil.copy if case == "new times" else shutil.copy2
    copy = lose_one_and_replace_one(shutil.copytree(old, tmp_path / "copy", copy_function=copying))
    if case == "few files":
        shutil.rmtree(copy / "green"), shutil.rmtree(copy / "blue")
    before = all_uris(bank)
    rename(disk, "unplugged")
    if "mount point" in case:
        disk.mkdir()
    [absent] = bank.add(copy, prune=True, yes=True).absent_sources
    shared = 3 if case == "few files" else 10
    assert absent == {"source": str(old), "samples": 12, "shared": shared}
    assert set(before) <= set(all_uris(bank))

    assert f"--moved-from {old}" in run("add", bank.address, copy, "--prune")
    run("add", bank.address, copy, "--prune", "--yes", "--moved-from", old)
    assert_mirrors(bank, copy)


def test_moved_from_may_name_the_folder_of_several_sources(bank, photos, tiny):
    bank.add([photos / color for color in COLORS], encoder=tiny)
    pictures = rename(photos, "pictures")
    for seed in range(3):
        (pictures / f"red/{seed:04}.png").unlink()
    bank.add([pictures / color for color in COLORS], prune=True, yes=True, moved_from=photos)
    assert_mirrors(bank, pictures)


def test_moved_from_must_name_a_known_source(filled, photos, tmp_path):
    with pytest.raises(RaykbError, match=r"no other source at or under .*phot\b"):
        filled.add(photos, moved_from=tmp_path / "phot")


@pytest.mark.parametrize("moved", ["source", "subfolder"])
@pytest.mark.parametrize("commits", [0, 1, 2, 3])
def test_a_run_that_was_killed_in_a_move_is_finished(
    bank, tmp_path, tiny, monkeypatch, moved, commits
):
    root, options = tmp_path / "all", {"label": "x", "prune": True}
    class_folders(root / "old")
    bank.add(root, encoder=tiny, **options)
    bank.relabel(ids.of(RED), to="crimson")
    if moved == "source":
        root = rename(root, "new")
    else:
        rename(root / "old", "new")
    [folder] = root.iterdir()
    (folder / "blue/0000.png").unlink()
    put(folder / "red/0000.png", resaved(RED))

    commit, allowed = Writer._commit, iter(range(1 + commits))  # The first stores the new files.
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(reconciler, "FRAGMENT_ROWS", 3)
        patch.setattr(Writer, "_commit", lambda *a: die() if next(allowed, -1) < 0 else commit(*a))
        bank.add(root, **options)
    assert bank.add(root, **options).encoded == 0
    assert_mirrors(bank, root)
    assert bank.info()["labels"] == {"crimson": 1, "x": 10}


def test_a_move_that_leaves_a_link_behind_is_followed(filled, photos):
    photos.symlink_to(pictures := rename(photos, "pictures"))
    assert changes(filled, pictures) == {"moved": 12}
    found = changes(filled, lose_one_and_replace_one(pictures), prune=True)
    assert found == {"replaced": 1, "pruned": 1, "encoded": 1}
    assert_mirrors(filled, pictures)


@pytest.mark.parametrize("kind", ["folder", "manifest"])
def test_two_spellings_of_a_source_may_alternate(bank, photos, tiny, kind):
    def source(folder):
        return folder if kind == "folder" else listing(folder)

    bank.add(source(photos), encoder=tiny)
    bank.relabel(photos / "red/0001.png", to="crimson")
    bank.remove(removed := photos / "green/0000.png")
    (link := photos.with_name("link")).symlink_to(photos)
    for spelling in (link, photos, link):
        assert changes(bank, source(spelling), prune=True) == {"moved": 10, "overridden": 2}
    put(removed, resaved(removed.read_bytes()))
    found = changes(bank, source(lose_one_and_replace_one(photos)), prune=True)
    assert found == {"moved": 8, "overridden": 1, "replaced": 2, "pruned": 1, "encoded": 2}
    assert bank.info()["labels"] == {"blue": 3, "crimson": 1, "green": 3, "red": 3}
    assert [uri.startswith(f"{photos}/") for uri in all_uris(bank)] == [True] * 10


def test_a_link_that_now_leads_to_other_pictures_is_no_move(bank, photos, tiny, tmp_path):
    (latest := tmp_path / "latest").symlink_to(photos)
    bank.add(latest, encoder=tiny)
    put(tmp_path / "next/red/0000.png", OTHER)
    latest.unlink()
    latest.symlink_to(tmp_path / "next")
    assert changes(bank, tmp_path / "next", prune=True, yes=True) == {"added": 1, "encoded": 1}


def test_a_lost_file_that_the_bank_holds_under_both_paths_is_pruned_once(filled, photos):
    filled.add(pictures := shutil.copytree(photos, photos.with_name("pictures")))
    shutil.rmtree(photos)
    (pictures / "blue/0000.png").unlink()
    assert changes(filled, pictures, prune=True) == {"pruned": 1}
    assert_mirrors(filled, pictures)


def test_a_lost_file_that_two_sources_list_is_pruned_once(filled, photos):
    filled.add(listing(photos))
    (photos / "blue/0000.png").unlink()
    assert changes(filled, photos, listing(photos), prune=True)["pruned"] == 1
