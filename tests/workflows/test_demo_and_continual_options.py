"""Where the demo and continual may write, and options of theirs that would have no effect."""

import os

import pytest

import raykb
from raykb import RaykbError
from tests.makers import picture, put


@pytest.mark.parametrize("name", ["report.html", "digits/7/scan.png"])
def test_the_demo_leaves_a_persons_files_alone(tmp_path, name):
    file = put(tmp_path / name, picture())
    with pytest.raises(RaykbError, match="another"):
        raykb.demo(out=tmp_path)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [file]
    assert file.read_bytes() == picture()


def test_an_s3_address_does_not_become_a_local_folder(photos, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RaykbError, match="--out takes a local folder"):
        raykb.demo(photos, out="s3://bucket/demo")
    with pytest.raises(RaykbError, match="--keep takes a local folder"):
        raykb.continual(photos, photos, steps=1, encoder=tiny, keep="s3://bucket/kept")
    assert os.listdir() == ["photos"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "local", "ray_address": "127.0.0.1:1"}, "--address"),
        ({"vote": "zero-shot", "k": 5}, "no neighbors"),
    ],
)
def test_an_option_without_effect_is_refused(photos, tiny, options, message):
    with pytest.raises(RaykbError, match=message):
        raykb.continual(photos, photos, steps=1, encoder=tiny, **options)


def test_a_hint_about_a_source_does_not_name_the_scratch_bank(tmp_path, tiny):
    for split in ("train", "test"):
        put(tmp_path / split / "red/1.png", picture())
    with pytest.raises(RaykbError, match=f"Did you mean: the source {tmp_path}/train"):
        raykb.continual(tmp_path, tmp_path, steps=1, encoder=tiny)
