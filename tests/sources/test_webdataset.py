"""Which files of a tar shard belong together."""

import gzip
import tarfile

import pytest

from raykb import RaykbError, ids
from tests.makers import put, tar_file
from tests.sources.pictures import BLUE, MASKS, RED, RIGHT, parquet_file

CONTENTS = {"R": RED, "B": BLUE, "M": MASKS[0], "J": b'{"label": "wrong"}'}


@pytest.fixture
def shard(tmp_path):
    """Makes a tar from `name=content`, where R, B and M stand for red, blue and a mask."""

    def shard(members):
        pairs = (member.split("=") for member in members.split())
        files = {name: CONTENTS.get(content, content.encode()) for name, content in pairs}
        return tar_file(tmp_path / "out/00000.tar", files)

    return shard


@pytest.mark.parametrize(
    "members",
    [
        "img_2024.05.01.cls=red img_2024.05.01.png=R img_2024.05.02.cls=blue img_2024.05.02.png=B",
        'st.ives.png=R st.ives.json={"label":"red"} st.paul.png=B st.paul.json={"label":"blue"}',
        "a.png=R a.cls=red a.1.png=B a.1.cls=blue",
        "a.0.cls=gone a.1.png=R a.1.cls=red a.1.mask.png=M a.2.png=B a.2.cls=blue",
        "0.mask.png=M 0.png=R 0.cls=red 1.png=B 1.view2.png=M 1.cls=blue",
        "0.png=M 0.jpg=R 0.cls=red 1.jpg=B 1.png=M 1.cls=blue",
        "0.seg.png=M 0.left.png=R 0.cls=red 1.other.png=M 1.image.png=B 1.cls=blue",
        "0.input.png=R 0.output.cls=red v.1.input.png=B v.1.output.cls=blue",
        "0.png=R 0.cls=red 0.coarse.cls=warm 1.png=B 1.cls=blue 1.coarse.cls=cold",
        '0.png=R 0.json={"label":"red"} 0.boxes.json=J 1.png=B 1.cls=blue 1.boxes.json=[1]',
        "0.png=R 0.cls=red 0.mask.png=M 0.mask.json=J 1.image.png=B 1.image.json=J 1.cls=blue",
        "0.png=R 1.png=B 1.mask.png=M 1.cls=blue 0.cls=red",
        "0.png=R 0.json=J 1.png=B 1.json=J 0.cls=red 1.cls=blue",
        "0.png=R 0.cls=red ./0.png=B ./0.cls=blue",
    ],
)
def test_each_picture_gets_its_own_label_and_side_pictures_none(add, shard, members):
    assert add(shard(members)) == RIGHT


def test_a_compressed_shard_may_be_in_any_order(add, shard, tmp_path):
    data = shard("0.cls=red 1.cls=blue 1.png=B 0.png=R").read_bytes()
    assert add(put(tmp_path / "0.tar.gz", gzip.compress(data))) == RIGHT


def test_without_label_files_every_picture_but_a_mask_is_a_sample(add, shard):
    found = add(shard("cat.0.png=R cat.0.mask.png=M cat.1.png=B"), label="cat")
    assert found == dict.fromkeys(RIGHT, "cat")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("a.1.png=R a.1.cls=red a.2.png=B a.3.cls=gone", r"a\.2\.png: no \.cls"),
        ("0.left.png=R 0.right.png=B 0.cls=red", r"left\.png, right\.png.*--path-column"),
        ("0.png=R 0.fine.cls=red 0.coarse.cls=warm", r"fine\.cls, coarse\.cls.*--label-column"),
    ],
)
def test_an_unclear_sample_is_refused(add, shard, members, message):
    with pytest.raises(RaykbError, match=message):
        add(shard(members))


@pytest.mark.parametrize("field", ["fine.cls", "fine", "txt"])
def test_fields_can_be_named_and_are_found_again(bank, add, shard, other_tiny, field):
    file = shard("0.png=M 0.right.png=R 0.cls=warm 0.fine.cls=red 0.txt=red")
    assert add(file, path_column="right", label_column=field) == {ids.of(RED): "red"}
    bank.reindex(other_tiny)
    assert bank.classify(RED, k=1)[0].neighbors[0].distance < 1e-3


def test_a_link_in_a_shard_is_rejected_by_name(bank, tiny, shard):
    file = shard("0.png=R 0.cls=red 1.cls=blue")
    link = tarfile.TarInfo("1.png")
    link.type, link.linkname = tarfile.SYMTYPE, "../blobs/1"
    with tarfile.open(file, "a") as tar:
        tar.addfile(link)
    [rejection] = bank.add(file, encoder=tiny).rejected
    assert (rejection["uri"], "only a link" in rejection["reason"]) == (f"{file}#1.png", True)


def test_the_table_that_img2dataset_leaves_beside_a_shard_is_no_source(add, shard):
    file = shard('0.png=R 0.json={"label":"red"} 1.png=B 1.json={"label":"blue"}')
    links = {"url": ["https://example.com/0.png"], "label": ["red"]}
    parquet_file(file.with_suffix(".parquet"), links)
    assert add(file.parent) == RIGHT
