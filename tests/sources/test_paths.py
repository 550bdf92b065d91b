"""A manifest finds its files, however it spells them."""

import pytest

from raykb import RaykbError
from tests.makers import counts, put
from tests.sources.pictures import BLUE, RED, RIGHT, parquet_file


@pytest.mark.parametrize(
    "spelling",
    [
        "./my photos\\é/{}.png",
        "my photos//é/./{}.png",
        "My Photos/É/{}.PNG",
        "my photos/e\u0301/{}.png",
        "my photos/é/{}",
        "my%20photos/%C3%A9/{}.png",
        "file://ROOT/my%20photos/é/{}.png",
        "/my photos/é/{}.png",
        "data/my photos/é/{}.png",
        '"""my photos/é/{}.png"""',
    ],
)
def test_any_spelling_that_means_one_file_is_read(add, tmp_path, spelling):
    root = tmp_path / "data"
    put(root / "my photos/é/a.png", RED), put(root / "my photos/é/b.png", BLUE)
    path = spelling.replace("ROOT", str(root)).format
    assert add(put(root / "m.csv", f"path,label\n{path('a')},red\n{path('b')},blue\n")) == RIGHT


@pytest.mark.parametrize(
    "table",
    [
        "image_id,label\n1.2,red\n7,blue\n",
        "id,label\n1.2,red\n7,blue\n",
        "id,file,label\n7,1.2.png,red\n8,7.PNG,blue\n",
        "path,label\nC:\\Users\\me\\all\\1.2.png,red\n/content/all/part/7.PNG,blue\n",
    ],
)
def test_bare_names_and_ids_are_found_in_the_folder_of_images(add, tmp_path, table):
    put(tmp_path / "all/1.2.png", RED), put(tmp_path / "all/part/7.PNG", BLUE)
    put(tmp_path / "all/1.2.xml", "<boxes/>")
    manifest = put(tmp_path / "tables/train.csv", table)
    with pytest.raises(RaykbError, match=r"the file is missing.*--images"):
        add(manifest)
    assert add(manifest, images=tmp_path / "all") == RIGHT


def test_ids_in_a_float_column_are_whole_numbers(add, tmp_path):
    put(tmp_path / "1.png", RED), put(tmp_path / "2.png", BLUE)
    table = {"id": [1.0, 2.0], "label": ["red", "blue"]}
    assert add(parquet_file(tmp_path / "m.parquet", table)) == RIGHT


@pytest.mark.parametrize("twin", ["b.jpg", "old/b.png"])
def test_a_name_that_fits_two_files_is_rejected_with_both(bank, tiny, tmp_path, twin):
    folder = "" if twin == "b.jpg" else "new/"
    for name in ("a.png", folder + "b.png", twin):
        put(tmp_path / "all" / name, RED)
    manifest = put(tmp_path / "m.csv", "id,label\na,red\nb,blue\n")
    [rejection] = bank.add(manifest, encoder=tiny, images=tmp_path / "all").rejected
    assert f"all/{twin}" in rejection["reason"]
    assert f"all/{folder}b.png" in rejection["reason"]


def test_ids_that_differ_only_in_case_never_stand_for_each_other(bank, add, tiny, tmp_path):
    put(tmp_path / "aB.png", RED), put(tmp_path / "Ab.png", BLUE)
    assert add(manifest := put(tmp_path / "m.csv", "id,label\naB,red\nAb,blue\n")) == RIGHT
    (tmp_path / "aB.png").unlink()
    assert counts(bank.add(manifest)) == {"unchanged": 1, "rejected": 1}


def test_a_missing_file_is_not_taken_from_another_folder(bank, tiny, tmp_path):
    put(tmp_path / "all/a.png", RED), put(tmp_path / "all/train/b.png", BLUE)
    manifest = put(tmp_path / "m.csv", "path,label\na.png,red\ntest/b.png,x\ntest/a.png,y\n")
    tally = bank.add(manifest, encoder=tiny, images=tmp_path / "all")
    assert counts(tally) == {"added": 1, "rejected": 2}


def test_a_manifest_that_lost_all_its_files_is_pruned(bank, add, tmp_path):
    put(tmp_path / "a.png", RED), put(tmp_path / "blue/b.png", BLUE)
    given = put(tmp_path / "m.csv", "path,label\na.png,red\n"), tmp_path / "blue"
    add(*given)
    (tmp_path / "a.png").unlink()
    assert bank.add(*given, prune=True, yes=True).pruned == 1


def test_ids_that_a_spreadsheet_took_for_numbers_find_their_files(add, tmp_path):
    put(tmp_path / "0007.png", RED), put(tmp_path / "12.png", BLUE)
    assert add(put(tmp_path / "m.csv", "id,label\n7,red\n12.0,blue\n")) == RIGHT
