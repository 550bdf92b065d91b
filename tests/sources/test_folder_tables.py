"""A table that lies among a folder's images gives their labels."""

import pytest

from raykb import RaykbError
from tests.makers import counts, put
from tests.sources.pictures import BLUE, RED, RIGHT, parquet_file

TABLE = "file_name,label\na.png,red\nb.png,blue\n"


@pytest.fixture
def flat(tmp_path):
    put(tmp_path / "train/a.png", RED)
    return put(tmp_path / "train/b.png", BLUE).parent


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", TABLE),
        ("labels.tsv", "id\tclass\na\tred\nb\tblue\n"),
        ("x.jsonl", '{"file": "a.png", "label": "red"}\n{"file": "b.png", "label": "blue"}'),
        ("metadata.parquet", {"file_name": ["a.png", "b.png"], "label": ["red", "blue"]}),
    ],
)
def test_a_flat_folder_takes_the_labels_of_its_table(add, flat, name, content):
    (put if isinstance(content, str) else parquet_file)(flat / name, content)
    assert add(flat) == RIGHT


def test_the_images_may_lie_one_folder_down(add, flat):
    folder = flat.parent / "set"
    put(folder / "labels.csv", TABLE)
    flat.rename(folder / "images")
    assert add(folder) == RIGHT


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file_name,label\n1/a.png,red\n2/b.png,blue"},
        {"1/metadata.csv": "file,label\na.png,red", "2/metadata.csv": "file,label\nb.png,blue"},
    ],
)
def test_a_metadata_table_overrules_folder_names(add, tmp_path, tables):
    for name, content in {"1/a.png": RED, "2/b.png": BLUE, **tables}.items():
        put(tmp_path / "set" / name, content)
    assert add(tmp_path / "set") == RIGHT


def test_class_folders_give_way_to_another_table_only_when_its_column_is_named(add, tmp_path):
    folder = put(tmp_path / "set/red/a.png", RED).parents[1]
    put(folder / "blue/b.png", BLUE)
    put(folder / "metadata.csv", "file_name,text\nred/a.png,a patch\n")
    put(folder / "list.csv", "path,label,shade\nred/a.png,x,warm\nblue/b.png,y,cold\n")
    assert add(folder) == RIGHT
    assert sorted(add(folder, label_column="shade").values()) == ["cold", "warm"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metadata.csv", TABLE.replace("label", "breed"), "--label-column"),
        ("list.csv", TABLE.replace("file_name", "foto"), "--path-column"),
        ("list.csv", "a.png,red\nb.png,blue\n", "no path column"),
        ("list.csv", TABLE.replace("red", "rosé").encode("cp1252"), "UTF-8"),
        ("metadata.csv", TABLE.replace(".png", "1.png"), "none of the images"),
        ("labels.xlsx", b"PK", "Save it as CSV"),
        ("_annotations.coco.json", "{}", "Save it as CSV"),
    ],
)
def test_a_table_that_cannot_be_used_is_named(add, flat, name, content, cause):
    put(flat / name, content)
    with pytest.raises(RaykbError, match=f"{name}.*{cause}.*--label"):
        add(flat)
    assert set(add(flat, label="all").values()) == {"all"}


def test_two_tables_are_not_chosen_between(add, flat):
    put(flat / "new.csv", TABLE), put(flat / "old.csv", TABLE)
    with pytest.raises(RaykbError, match=r"new\.csv and old\.csv each give labels"):
        add(flat)


def test_an_image_that_the_table_leaves_out_is_rejected(bank, tiny, flat):
    put(flat / "metadata.csv", TABLE.replace("b.png,blue\n", ""))
    tally = bank.add(flat, encoder=tiny)
    assert (tally.labels, tally.rejected[0]["uri"]) == ({"red": 1}, str(flat / "b.png"))
    assert len(bank.classify(flat)) == 2


def test_an_unrelated_table_and_saved_answers_give_no_labels(filled, flat):
    put(flat / "prices.csv", "item,label\nsoap,7\n")
    filled.classify(flat, out=flat / "answers.csv")
    assert filled.add(flat, dry_run=True).labels == {"train": 2}


def test_an_edited_table_is_followed(bank, add, flat):
    add(flat)
    put(flat / "metadata.csv", TABLE)
    assert counts(bank.add(flat)) == {"relabelled": 2}
    assert bank.eval(flat, k=1).accuracy == 1


def test_a_kaggle_download_is_refused_with_the_command_for_it(add, tmp_path):
    root = put(tmp_path / "all/train.csv", "id,label\na,red\n").parent
    put(root / "train_images/a.png", RED), put(root / "test_images/b.png", BLUE)
    with pytest.raises(RaykbError, match=f"{root}/train.csv --images {root}/train_images$"):
        add(root)


def test_loose_files_of_img2dataset_are_refused_with_a_command_that_reads_them(add, tmp_path):
    out = put(tmp_path / "out/00000_stats.json", "{}").parent
    put(out / "00000/000.png", RED), put(out / "00000/001.png", BLUE)
    columns = {"url": ["https://example.com/"] * 2, "key": ["000", "001"], "label": ["red", "blue"]}
    table = parquet_file(out / "00000.parquet", columns)
    with pytest.raises(RaykbError, match=f"parquet --path-column key --images {out}$"):
        add(out)
    assert add(table, path_column="key", images=out) == RIGHT
