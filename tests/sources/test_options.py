"""Every option that says how to read a source works on each kind, or is refused."""

import json

import pytest

from raykb import RaykbError, ids
from tests.makers import put, tar_file
from tests.sources.pictures import BLUE, RED, parquet_file

KINDS = ["folder", "csv", "jsonl", "paths", "embedded", "tar", "shards", "labelled folder"]


@pytest.fixture
def make(tmp_path):
    """Makes a source of one red picture with that label. A table also says that it is `warm`."""

    def make(kind, label="red/dark"):
        image = put(tmp_path / "folder" / label / "a.png", RED)
        row = {"path": str(image), "label": label, "shade": "warm"}
        columns = {name: [value] for name, value in row.items()}
        csv = ",".join(row) + "\n" + ",".join(row.values())
        shard = tar_file(
            tmp_path / "shards/0.tar", {"0.png": RED, "0.json": json.dumps(row).encode()}
        )
        labelled = put(tmp_path / "flat/a.png", RED).parent
        put(labelled / "metadata.csv", csv.replace(str(image), "a.png"))
        return {
            "image": image,
            "folder": tmp_path / "folder",
            "csv": put(tmp_path / "m.csv", csv),
            "jsonl": put(tmp_path / "m.jsonl", json.dumps(row)),
            "paths": parquet_file(tmp_path / "paths.parquet", columns),
            "embedded": parquet_file(tmp_path / "images.parquet", columns | {"image": [RED]}),
            "vectors": parquet_file(tmp_path / "v.parquet", columns | {"vector": [[1.0, 2.0]]}),
            "tar": shard,
            "shards": shard.parent,
            "labelled folder": labelled,
        }[kind]

    return make


@pytest.mark.parametrize("kind", [*KINDS, "vectors"])
def test_each_way_of_labelling_takes_effect_on_a_source_that_is_known(bank, tiny, make, kind):
    source = make(kind)
    steps = [({}, "red/dark"), ({"label_depth": 1}, "red"), ({"label": "x"}, "x")]
    steps += [({"label_column": "shade"}, "warm")] * (kind != "folder") + [({}, "red/dark")]
    for options, label in steps:
        bank.add(source, encoder="none" if kind == "vectors" else tiny, **options)
        assert bank.info()["labels"] == {label: 1}


@pytest.mark.parametrize("kind", KINDS)
def test_the_depth_applies_to_each_of_several_right_labels(filled, make, kind):
    source = make(kind, "green/light+red/dark")
    assert filled.eval(source, k=1, label_separator="+", label_depth=1).accuracy == 1


@pytest.mark.parametrize(
    ("option", "kind"),
    [
        *(("label_column", kind) for kind in ("image", "folder")),
        *(("path_column", kind) for kind in ("image", "folder", "embedded", "tar", "shards")),
        *(("images", kind) for kind in ("image", "folder", "embedded", "vectors", "tar")),
        ("images", "labelled folder"),
    ],
)
def test_an_option_that_no_source_can_use_is_refused(filled, make, tmp_path, option, kind):
    options = {option: tmp_path if option == "images" else "foto"}
    for command in (filled.add, filled.eval):
        with pytest.raises(RaykbError, match=f"--{option.replace('_', '-')} .* does not apply"):
            command(make(kind), **options)


@pytest.mark.parametrize("kind", ["folder", "embedded", "tar"])
def test_an_option_need_suit_only_one_of_several_sources(add, make, tmp_path, kind):
    images = put(tmp_path / "all/b.png", BLUE).parent
    manifest = put(tmp_path / "other.csv", "foto,label\nb,blue\n")
    found = add(make(kind), manifest, path_column="foto", images=images)
    assert found == {ids.of(RED): "red/dark", ids.of(BLUE): "blue"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "x", "label_depth": 1}, "drop it or --label-depth"),
        ({"label": "x", "label_column": "shade"}, "drop it or --label-column"),
        ({"label_separator": ""}, "--label-separator is empty"),
        ({"images": "nowhere"}, "--images needs a folder"),
    ],
)
def test_options_that_cannot_work_are_refused(filled, make, options, message):
    with pytest.raises(RaykbError, match=message):
        filled.eval(make("csv"), **options)
