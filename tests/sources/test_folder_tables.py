"""A table that lies among a folder's images gives their labels."""

import pytest

from raykb import RaykbError, ids
from tests.makers import counts, picture, put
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
        ("labels.txt", "a.png red\nb.png blue\n", "Save it as CSV"),
        ("labels.xlsx", b"PK", "Save it as CSV"),
        ("_annotations.coco.json", '{"images": [{"file_name": "a.png"}]}', "Save it as CSV"),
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


@pytest.fixture
def photos(tmp_path):
    put(tmp_path / "photos/red/0.png", RED)
    return put(tmp_path / "photos/blue/1.png", BLUE).parents[1]


@pytest.mark.parametrize(
    "content",
    [
        "file_name,category,price\nred/0.png,sale,3\n",
        "file_name,category,price\nred/0.png,sale,3\nblue/1.png,sale,5\n",
        "id,category,description\n0,warm,Like fire\n1,cold,Like ice\n",
        "id,label\n0,warm\n1,cold\n",
        "file_name,label\nred/0.png,red\n",
    ],
)
def test_class_folders_win_over_a_stray_metadata_table(add, photos, content):
    put(photos / "metadata.csv", content)
    assert add(photos) == RIGHT


def test_folder_names_can_be_asked_for(bank, add, photos):
    put(photos / "metadata.csv", "file_name,label\nred/0.png,0\nblue/1.png,1\n")
    assert add(photos, label_column="folder") == RIGHT
    assert bank.eval(photos, k=1, label_column="folder").accuracy == 1


@pytest.mark.parametrize(
    ("source", "name", "content", "column"),
    [
        ("", "metadata.csv", "file_name,label\nred/0.png,sale\n", "label"),
        ("red", "red/skus.csv", "file,category\n0.png,sale\n", "category"),
        ("red", "red/list.csv", "id,label\n0,sale\n", "label"),
    ],
)
def test_a_doubtful_table_stops_the_run(bank, tiny, add, photos, source, name, content, column):
    put(photos / name, content)
    with pytest.raises(RaykbError, match=f"{name}.*--label-column {column}.*--label-column folder"):
        add(photos / source)
    assert bank.add(photos / source, encoder=tiny, label_column=column).labels == {"sale": 1}
    assert add(photos / source, label_column="folder")[ids.of(RED)] == "red"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "red\n"),
        ("labels.xlsx", b"PK"),
        ("credits.csv", "file,author\n0.png,me\n"),
        ("credits.csv", "file,author\n0.png,René\n".encode("cp1252")),
        ("metadata.jsonl", '{"file_name": "0.png", "text": "a patch"}'),
        ("prices.csv", "item;prix\nbéret;3\n".encode("cp1252")),
        ("skus.csv", "id,category\n0,sale\n"),
    ],
)
def test_a_stray_file_in_a_class_folder_changes_nothing(bank, add, photos, name, content):
    put(photos / "red" / name, content)
    assert add(photos / "red", photos / "blue") == RIGHT
    assert bank.eval(photos / "red", k=1).accuracy == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "red\nblue\n"),
        ("prices.csv", "item;prix\nbéret;3\n".encode("cp1252")),
        ("log.jsonl", "started\n"),
        ("metadata.csv", TABLE.replace(".png", "1.png")),
    ],
)
def test_a_file_that_names_no_image_is_a_stray_one(add, flat, name, content):
    put(flat / name, content)
    assert set(add(flat).values()) == {"train"}


@pytest.mark.parametrize(("source", "inside"), [("img", ""), ("pets", ""), ("pets", "images/")])
def test_a_new_subfolder_leaves_the_table_in_charge(bank, add, tmp_path, source, inside):
    folder = put(tmp_path / source / "labels.csv", TABLE).parent
    put(folder / inside / "a.png", RED), put(folder / inside / "b.png", BLUE)
    assert add(folder) == RIGHT
    put(folder / "extra/c.png", green := picture("green"))
    put(folder / "labels.csv", TABLE + "extra/c.png,green\n")
    assert add(folder) == RIGHT | {ids.of(green): "green"}


def test_a_label_table_that_was_saved_wrongly_does_not_yield_to_the_folder(add, flat):
    folder = flat.rename(flat.parent / "pets")
    put(folder / "list.csv", TABLE.replace("red", "rosé").encode("cp1252"))
    with pytest.raises(RaykbError, match=r"list\.csv.*UTF-8"):
        add(folder)


@pytest.mark.parametrize("backup", ["labels.bak.csv", "labels (1).csv", "bak.csv"])
def test_the_table_that_is_suggested_is_not_the_backup(add, flat, backup):
    put(flat / "labels.csv", TABLE), put(flat / backup, TABLE)
    with pytest.raises(RaykbError, match=f"{flat}/labels.csv --images"):
        add(flat)


def test_a_cover_picture_named_after_a_class_is_not_listed_by_that_label(add, photos):
    put(photos / "sale.png", picture("green"))
    put(photos / "list.csv", "file,label\nred/0.png,sale\n")
    assert RIGHT.items() <= add(photos).items()
