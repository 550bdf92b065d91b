"""Which column of a Parquet file holds its samples."""

import decimal

import numpy as np
import pyarrow as pa
import pytest

from raykb import RaykbError, encoders, ids
from tests.makers import counts, picture, put
from tests.sources.pictures import BLUE, MASKS, RED, RIGHT, parquet_file

IMAGES, HASHES, PATHS = [RED, BLUE], [b"\1" * 16, b"\2" * 16], ["a.png", "b.png"]
VECTORS = [[1.0, 0.0], [0.0, 1.0]]


def pairs(data=(None, None), paths=(None, None)):
    """A column of images as Hugging Face writes it."""
    columns = [pa.array(data, pa.binary()), pa.array(paths, pa.string())]
    return pa.StructArray.from_arrays(columns, ["bytes", "path"])


@pytest.fixture
def table(tmp_path):
    put(tmp_path / "a.png", RED), put(tmp_path / "b.png", BLUE)

    def table(columns, **options):
        return parquet_file(tmp_path / "t.parquet", {"label": ["red", "blue"]} | columns, **options)

    return table


@pytest.mark.parametrize(
    "columns",
    [
        {"mask": MASKS, "image": IMAGES},
        {"segMask": pairs(MASKS), "pixel_values": pairs(IMAGES)},
        {"uid": HASHES, "blob": IMAGES},
        {"sha": HASHES, "path": PATHS},
        {"thumbnail": MASKS, "path": PATHS},
        {"embedding": VECTORS, "image": IMAGES},
        {"text_embedding": VECTORS, "path": PATHS},
        {"embedding": VECTORS, "path": PATHS},
        {"features": [[1, 2, 3], [4, 5, 6]], "path": PATHS},
        {"image": pairs(paths=PATHS)},
        {"image": pairs([RED, None], ["gone.png", "b.png"])},
        {"image": [{"bytes": None, "path": path} for path in PATHS]},
    ],
    ids=" ".join,
)
def test_the_images_are_found_among_other_columns(add, table, columns):
    assert add(table(columns)) == RIGHT


@pytest.mark.parametrize("options", [{"row_group_size": 1}, {"write_statistics": False}])
def test_rows_with_only_a_path_follow_their_files(bank, add, table, tmp_path, options):
    file = table({"image": pairs([None, BLUE], PATHS)}, **options)
    assert add(file) == RIGHT
    assert counts(bank.add(file, prune=True)) == {"unchanged": 2}
    put(tmp_path / "a.png", picture("red", 9))
    assert counts(bank.add(file)) == {"unchanged": 1, "replaced": 1}


def test_of_two_columns_of_images_one_must_be_named(bank, add, table, other_tiny):
    file = table({"before": MASKS, "after": IMAGES})
    with pytest.raises(RaykbError, match=r"before, after.*--path-column"):
        add(file)
    assert add(file, path_column="after") == RIGHT
    bank.reindex(other_tiny)
    assert bank.classify(RED, k=1)[0].neighbors[0].id == ids.of(RED)


@pytest.mark.parametrize(
    "columns",
    [
        {"embedding": VECTORS},
        {"path": PATHS, "embedding": VECTORS},
        {"sha": HASHES, "text_emb": VECTORS[::-1], "img_emb": VECTORS},
        {"features": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2))},
    ],
    ids=" ".join,
)
def test_vectors_go_by_their_usual_names(bank, table, columns):
    assert counts(bank.add(table(columns), encoder="none")) == {"added": 2}
    assert [answer.label for answer in bank.classify(np.eye(2), k=1)] == ["red", "blue"]


def test_queries_are_the_listed_files_though_some_are_gone(filled, table):
    file = table({"path": ["gone.png", "b.png"], "embedding": VECTORS})
    gone, found = filled.classify(file, k=1)
    assert ("missing" in gone.error, found.label) == (True, "blue")


def test_a_bank_without_an_encoder_takes_the_embeddings_of_files_that_exist(bank, table):
    file = table({"path": PATHS, "embedding": VECTORS})
    bank.add(file, encoder="none")
    assert counts(bank.add(file)) == {"unchanged": 2}
    assert bank.eval(file, k=1).accuracy == 1


@pytest.mark.parametrize("folder", ["gone", "https://example.com"])
def test_embeddings_stand_in_for_files_that_are_not_there_only_on_request(
    bank, tiny, table, folder
):
    vectors = np.eye(2, encoders.describe(tiny).dimension).tolist()
    file = table({"path": [f"{folder}/{path}" for path in PATHS], "embedding": vectors})
    with pytest.raises(RaykbError, match=r"were not found.*--images.*--encoder"):
        bank.add(file)
    assert counts(bank.add(file, encoder=tiny)) == {"added": 2}


def test_with_a_folder_of_images_the_files_are_read_and_not_their_embeddings(add, table, tmp_path):
    assert add(table({"path": PATHS, "embedding": VECTORS}), images=tmp_path) == RIGHT


def test_two_columns_of_vectors_are_not_chosen_between(bank, table):
    with pytest.raises(RaykbError, match="several columns of vectors: clip_emb, dino_emb"):
        bank.add(table({"clip_emb": VECTORS, "dino_emb": VECTORS}), encoder="none")


@pytest.mark.parametrize("columns", [{"path": PATHS}, {"image": IMAGES}], ids=" ".join)
@pytest.mark.parametrize(
    "labels",
    [
        [10.0, 0.1],
        pa.array([10, 0.1], pa.float32()),
        [decimal.Decimal("10.0"), decimal.Decimal("0.1")],
    ],
)
def test_whole_numbers_in_a_float_column_are_whole_numbers(add, table, columns, labels):
    assert add(table(columns | {"label": labels})) == {ids.of(RED): "10", ids.of(BLUE): "0.1"}


def test_nan_is_no_label(add, table):
    with pytest.raises(RaykbError, match="row 1: the label is empty"):
        add(table({"path": PATHS, "label": [1.0, np.nan]}))
