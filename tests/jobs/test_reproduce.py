"""jobs/reproduce.py on small data in the layouts of the real downloads."""

import io
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image, ImageOps

import raykb
from papers import layouts, mirror_images
from raykb import encoders, ids
from raykb.io import images
from raykb.progress import silent
from tests.makers import picture, put, stored_vectors

SCRIPT = str(Path(__file__).parents[2] / "jobs/reproduce.py")


@pytest.fixture
def reproduce(tmp_path, tiny, capsys, monkeypatch):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [SCRIPT, *line.split(), "--encoder", tiny, "--json"])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(SCRIPT, run_name="__main__")
        return json.loads(capsys.readouterr().out)["rows"]

    return run


@pytest.fixture
def imagenet(tmp_path):
    """Class n2 is blue, but also has more red images than n1. ReaL's list leaves those out."""
    root = tmp_path / "imagenet/ILSVRC/Data/CLS-LOC"
    classes = {"n1": ["red"] * 6, "n2": ["blue"] * 7 + ["red"] * 30, "n3": ["green"] * 7}
    clean = []
    for synset, colors in classes.items():
        for number, color in enumerate(colors):
            name = f"{synset}/{synset}_{number}.JPEG"
            put(root / "train" / name, picture(color, number + 100 * (synset == "n1")))
            clean += [name] * ((synset, color) != ("n2", "red"))
    solution = ["ImageId,PredictionString"]
    for number, (synset, color) in enumerate(
        [("n1", "red"), ("n2", "blue"), ("n1", "green"), ("n3", "green")], 1
    ):
        put(root / f"val/ILSVRC2012_val_{number:08}.JPEG", picture(color, 500 + number))
        solution.append(f"ILSVRC2012_val_{number:08},{synset} 1 2 3 4")
    put(tmp_path / "imagenet/LOC_val_solution.csv", "\n".join(solution))
    put(tmp_path / "real.json", "[[0], [1], [0, 2], []]")
    put(tmp_path / "clean.txt", "\n".join(clean))
    return root


def test_the_tables_on_imagenets_layout(reproduce, imagenet, tmp_path, tiny, monkeypatch):
    line = "--data imagenet=imagenet --table 2 --table 3 --table 5"
    line += " --real-labels real.json --real-train clean.txt"
    rows = {row["measure"]: row for row in reproduce(line)}
    assert rows["zero-shot"]["note"] == "needs an encoder that reads text"
    assert rows["k = 10"]["measured"] == 50
    assert rows["before cleaning"]["measured"] == pytest.approx(200 / 3)
    assert rows["after cleaning"]["measured"] > rows["before cleaning"]["measured"]
    assert rows["mirrored too, k = 20"]["measured"] == 50

    data, fingerprint = picture("green", 0), encoders.describe(tiny)
    flipped = fingerprint.pixels(ImageOps.mirror(images.decode(data)))
    [mirrored] = tmp_path.glob("raykb-work/imagenet/*/mirror-images")
    stored = dict(zip(*stored_vectors(raykb.Bank(mirrored)), strict=True))
    assert stored[ids.of(mirror_images.mirrored(data))] == pytest.approx(
        encoders.load(fingerprint)(flipped[None])[0], abs=5e-4
    )

    monkeypatch.delattr(encoders, "load")  # A second run has nothing to encode.
    assert reproduce(line) == list(rows.values())


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [None, *range(9)])
def test_a_mirrored_file_decodes_to_the_mirror_image(kind, orientation):
    noise = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
    file, exif = io.BytesIO(), Image.Exif()
    if orientation is not None:
        exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noise).save(file, kind, exif=exif)
    upright = np.asarray(images.decode(file.getvalue()))
    assert np.array_equal(images.decode(mirror_images.mirrored(file.getvalue())), upright[:, ::-1])


def test_the_mirror_images_follow_their_source_and_leave_out_broken_files(tmp_path):
    source, target = tmp_path / "train", tmp_path / "mirrored.parquet"

    def labels():
        mirror_images.write(source, target, silent)
        return pq.read_table(target)["label"].to_pylist()

    put(source / "red/1.png", picture("red"))
    put(source / "red/2.png", b"no image")
    put(source / "red/3.jpg", b"\xff\xd8 no image")
    assert labels() == ["red"]
    written = target.stat().st_mtime_ns
    assert labels() == ["red"] and target.stat().st_mtime_ns == written
    put(source / "blue/1.png", picture("blue"))
    assert sorted(labels()) == ["blue", "red"]


def test_stl_10s_files_come_out_upright(tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (2, 96, 96, 3), np.uint8)
    put(tmp_path / "stl10_binary/class_names.txt", "airplane\nbird\n")
    for split in ("train", "test"):
        put(tmp_path / f"stl10_binary/{split}_y.bin", bytes([2, 1]))
        planes = (image[:, :, channel].tobytes("F") for image in upright for channel in range(3))
        put(tmp_path / f"stl10_binary/{split}_X.bin", b"".join(planes))
    rows = pq.read_table(layouts.find(tmp_path, tmp_path / "scratch").train).to_pylist()
    assert [row["label"] for row in rows] == ["bird", "airplane"]
    assert (np.asarray(Image.open(io.BytesIO(rows[1]["image"]))) == upright[1]).all()


def test_figure_5_has_a_row_for_each_size(reproduce):
    rows = reproduce("--figure-5 100 --figure-5 300")
    assert [(row["data"], row["measured"] > 0) for row in rows] == [
        ("100 samples", True),
        ("300 samples", True),
    ]
