"""Real photos and real weights against figures that were measured without raykb."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from raykb import ids
from tests.makers import put, stored_vectors


def test_the_majority_vote_on_clothing_photos(bank, data):
    bank.add(data / "clothing/train", encoder="clip-vit-b32", precision="float")
    scores = bank.eval(data / "clothing/test", vote="majority")
    assert scores.count == 80
    assert scores.accuracy == pytest.approx(0.7875, abs=1.01 / 80)


def test_the_majority_vote_on_cifar_100_is_the_same_from_four_shards(cifar, cifar_answers, data):
    test = data / "cifar-100/test.parquet"
    answers = cifar.classify(test, vote="majority", shards=4)
    assert [(each.label, [n.id for n in each.neighbors]) for each in answers] == cifar_answers
    right = [answer.label == answer.uri.split("/")[1] for answer in answers]
    assert np.mean(right) == pytest.approx(0.713, abs=0.001)


def test_the_default_vote_on_cifar_100(cifar, data):
    scores = cifar.eval(data / "cifar-100/test.parquet")
    assert scores.accuracy >= 0.80
    assert scores.calibration_error <= 0.03
    assert scores.unknown_rate <= 0.06


def test_the_default_vote_on_clothing_photos(clothing, data):
    assert clothing.eval(data / "clothing/test").accuracy >= 0.9


def test_one_photo_a_class_and_the_names_are_enough(bank, data, tmp_path):
    firsts = [min(folder.iterdir()) for folder in (data / "clothing/train").iterdir()]
    for file in firsts:
        put(tmp_path / "few" / file.parent.name / file.name, file.read_bytes())
    bank.add(tmp_path / "few")
    report = tmp_path / "report.html"
    assert bank.eval(data / "clothing/test", report=report).accuracy >= 0.9
    assert " by name<" in report.read_text()


def test_noise_and_blank_images_are_unknown_to_the_clothing_bank(clothing):
    blanks = [Image.new("RGB", (300, 300), color) for color in ("white", "black", "gray", "red")]
    generator = np.random.default_rng(0)
    shapes = (224, 224, 3), (32, 32, 3), (600, 400)
    noises = [Image.fromarray(generator.integers(0, 256, shape, np.uint8)) for shape in shapes]
    assert [answer.unknown for answer in clothing.classify(blanks + noises)] == [True] * 7


def test_awkward_files_are_read_rejected_or_ignored(bank, data):
    folder = data / "awkward"
    tally = bank.add(folder / "files", folder / "reference", encoder="clip-vit-b32")
    vectors = dict(zip(*stored_vectors(bank), strict=True))
    rejected = {Path(each["uri"]).name for each in tally.rejected}

    def vector(path):
        return vectors.get(ids.of(path.read_bytes()))

    with open(folder / "expected.csv", encoding="utf-8") as file:
        expectations = list(csv.reader(file))[1:]
    assert len(expectations) == len(list((folder / "files").iterdir()))
    for name, expected in expectations:
        found = vector(folder / "files" / name)
        assert (name in rejected) == (expected == "rejected"), name
        assert (found is None) == (expected in ("rejected", "ignored")), name
        if expected.endswith(".png"):
            assert found.astype(float) @ vector(folder / "reference" / expected) >= 0.975, name
