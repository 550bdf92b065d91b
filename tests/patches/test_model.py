import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors
from PIL import Image

import raykb
from raykb import RaykbError
from raykb.patches import training
from tests import processes
from tests.makers import marked, marked_folders, picture, put, random_vectors, vector_file

SMALL = {"entries": 128, "epochs": 6}


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    root = tmp_path_factory.mktemp("marks")
    marked_folders(root / "train", 120), marked_folders(root / "test", 10, first_seed=1000)
    return root


@pytest.fixture(scope="module")
def model(marks):
    (model := raykb.PatchModel(marks / "marks.model", engine="local")).fit(marks / "train", **SMALL)
    return model


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def scores_of(model, source):
    return np.array(
        [[each.scores[n] for n in sorted(each.scores)] for each in model.classify(source)]
    )


def test_it_learns_the_marks_and_knows_how_sure_it_is(model, marks):
    scores = model.eval(marks / "test")
    assert (scores.count, scores.near_duplicates) == (30, None)
    assert scores.accuracy >= 0.95
    assert scores.calibration_error < 0.15


@pytest.mark.parametrize("label", ["cross", "ring", "stripes"])
@pytest.mark.parametrize("corner", [(4, 5), (19, 18), (6, 20)])
def test_the_heat_map_peaks_on_the_mark(model, label, corner):
    found = model.explain(marked(label, seed=5000, corner=corner))
    peak = np.unravel_index(found.evidence.argmax(), found.evidence.shape)
    assert found.label == label
    assert all(0 <= at - start < 7 for at, start in zip(peak, corner, strict=True))


@pytest.mark.parametrize("label", ["cross", "ring", "stripes"])
def test_evidence_and_bias_add_up_to_the_score_of_any_class(model, label):
    images = [marked("ring", seed) for seed in (7000, 7001)]
    found = [model.explain(image, label=label) for image in images]
    for each, answer in zip(found, model.classify(images), strict=True):
        assert each.evidence.sum() + each.bias == pytest.approx(answer.scores[label], abs=1e-3)
        assert (each.score == pytest.approx(max(answer.scores.values()), abs=1e-3)) == (
            label == "ring"
        )
    assert found[0].bias == found[1].bias


def test_the_hidden_head_at_another_size_learns_and_explains(marks, tmp_path):
    model = raykb.PatchModel(tmp_path / "model")
    model.fit(marks / "train", head="hidden", width=16, side=40, patch=7, mirror=True, **SMALL)
    assert model.eval(marks / "test").accuracy >= 0.9
    evidence = model.explain(marked("ring", 5000, corner=(20, 4))).evidence
    y, x = np.unravel_index(evidence.argmax(), (40, 40))
    assert (24 <= y < 35, 4 <= x < 15) == (True, True)


def test_only_the_seed_and_the_images_decide_the_model(model, marks, tmp_path):
    for number, file in enumerate(sorted((marks / "train").glob("*/*"), reverse=True)):
        put(tmp_path / "renamed" / file.parent.name / f"{number}.png", file.read_bytes())
    shutil.copy(file, tmp_path / "renamed/stripes/a later copy under another label.png")
    again, other = (raykb.PatchModel(tmp_path / name) for name in ("again", "other"))
    again.fit(tmp_path / "renamed", **SMALL)
    other.fit(marks / "train", seed=1, **SMALL)
    expected = scores_of(model, marks / "test")
    assert scores_of(again, marks / "test") == pytest.approx(expected, abs=1e-4)
    assert scores_of(other, marks / "test") != pytest.approx(expected, abs=0.1)


def test_an_interrupted_fit_goes_on_to_the_same_model(model, marks, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    steps = []

    def progress(stage, done=0, total=None):
        if stage == "Training":
            steps.append(done)
            if len(steps) == 50:
                raise KeyboardInterrupt

    resumed = raykb.PatchModel(tmp_path / "model", progress=progress)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(marks / "train", **SMALL)
    assert not (tmp_path / "model").exists()
    resumed.fit(marks / "train", **SMALL)
    assert steps == list(range(1, len(steps) + 1))
    assert scores_of(resumed, marks / "test") == pytest.approx(
        scores_of(model, marks / "test"), abs=1e-4
    )
    assert not list((tmp_path / "cache/raykb").iterdir())


def test_a_fit_whose_model_cannot_be_stored_is_not_lost(marks, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    steps, file = [], tmp_path / "model"

    def progress(stage, done=0, total=None):
        if stage == "Training":
            steps.append(done)
            if done == total:
                file.mkdir()  # In the way of the finished file.

    blocked = raykb.PatchModel(file, progress=progress)
    with pytest.raises(RaykbError):
        blocked.fit(marks / "train", entries=16, epochs=1)
    file.rmdir()
    steps.clear()
    assert blocked.fit(marks / "train", entries=16, epochs=1).samples == 360
    assert file.is_file()
    assert not steps


def test_the_file_is_plain_safetensors(model):
    with safetensors.safe_open(model.address, "np") as file:
        assert file.get_tensor("dictionary.patches").shape == (128, 3, 6, 6)
        assert json.loads(file.metadata()["raykb.patches"])["classes"]["ring"] == 120


def test_answers_come_in_order_with_failures_in_their_place(model, tmp_path):
    queries = [marked("ring", 1), b"<html>", Image.new("L", (500, 3)), marked("cross", 2)]
    answers = model.classify(queries, out=tmp_path / "answers.parquet")
    assert [type(each).__name__ for each in answers] == ["Answer", "Failure", "Answer", "Answer"]
    labels = pq.read_table(tmp_path / "answers.parquet")["label"].to_pylist()
    assert (labels[0], labels[1], labels[3]) == ("ring", None, "cross")


def test_a_few_images_give_a_model_without_a_confidence(photos, tmp_path):
    put(photos / "red/broken.jpg", b"junk")
    model = raykb.PatchModel(tmp_path / "model")
    fitted = model.fit(photos, entries=32)
    assert (fitted.samples, len(fitted.rejected), fitted.held_out_accuracy) == (12, 1, None)
    [answer] = model.classify(picture("green", 99))
    assert (answer.label, answer.confidence) == ("green", None)


def test_mistakes_are_named_and_overwrite_nothing(model, marks, tmp_path):
    new, notes = raykb.PatchModel(tmp_path / "new"), put(tmp_path / "notes.txt", "mine")
    image = put(tmp_path / "image.png", marked("ring", 1))
    vectors = vector_file(tmp_path / "v.parquet", random_vectors(5))
    cut = put(tmp_path / "cut", (marks / "marks.model").read_bytes()[:-100])
    for action, message in (
        (lambda: new.fit(marks / "train/ring"), "two classes or more"),
        (lambda: new.fit(vectors), "needs images"),
        (lambda: new.fit(marks / "train", patch=33), "--patch must be from 2 to 32"),
        (lambda: new.fit(marks / "train", head="deep"), "Choose linear, hidden"),
        (lambda: new.classify(image), "There is no model"),
        (lambda: raykb.PatchModel(notes).fit(marks / "train"), "Name another file"),
        (lambda: raykb.PatchModel(cut).classify(image), "is damaged"),
        (lambda: model.explain(image, out=image), "would overwrite"),
        (lambda: model.explain(image, label="square"), "It has cross, ring, stripes"),
        (lambda: model.explain(marks / "test"), "takes one image"),
        (lambda: model.explain(notes), "not an image"),
    ):
        with pytest.raises(RaykbError, match=message):
            action()
    assert (notes.read_text(), image.read_bytes()) == ("mine", marked("ring", 1))
    assert not (tmp_path / "new").exists()


def test_clothing_from_the_command_line_with_no_model_cached(data, tmp_path):
    bare = {"HF_HOME": str(tmp_path / "nothing"), "HF_HUB_OFFLINE": "1"}
    model, photos, drawn = tmp_path / "model", data / "clothing", tmp_path / "why.png"

    def result(*arguments):
        return processes.result_of("patches", *arguments, **bare)

    assert result("fit", photos / "train", "--out", model, "--entries", 256)["samples"] == 200
    assert result("eval", model, photos / "train")["accuracy"] > 0.8
    photo = min((photos / "test/pants").iterdir())
    assert (
        result("explain", model, photo, "--out", drawn)["label"]
        == result("classify", model, photo)["label"]
    )
    assert Image.open(drawn).width > 1000
    assert not (tmp_path / "nothing").exists()
