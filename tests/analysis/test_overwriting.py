"""An output replaces only an earlier one of its kind, and never a source."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import raykb
from raykb import RaykbError
from tests.makers import (
    clusters,
    marked_folders,
    picture,
    put,
    random_vectors,
    vector_bank,
    vector_file,
)

QUERY = np.ones((1, 24))


@pytest.fixture
def bank(tmp_path):
    return vector_bank(tmp_path, *clusters(4, classes=3))


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return marked_folders(tmp_path_factory.mktemp("marks"), each=3)


def fit(file, marks):
    model = raykb.PatchModel(file, engine="local")
    model.fit(marks, entries=8, epochs=1)
    return model


@pytest.fixture(scope="module")
def model(marks, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("model") / "marks.model", marks)


@pytest.fixture
def writers(bank, model, marks, tmp_path):
    """By the name of a file, a function that writes that kind of output."""
    source, image = tmp_path / "bank.parquet", marks / "cross/0.png"
    return {
        "export.parquet": bank.export,
        "answers.parquet": lambda file: bank.classify(QUERY, out=file),
        "answers.csv": lambda file: bank.classify(QUERY, out=file),
        "answers.jsonl": lambda file: bank.classify(QUERY, out=file),
        "classify.html": lambda file: bank.classify(QUERY, report=file),
        "eval.html": lambda file: bank.eval(report=file),
        "audit.csv": bank.audit,
        "continual.html": lambda file: raykb.continual(
            source, source, steps=1, encoder="none", report=file
        ),
        "patches.model": lambda file: fit(file, marks),
        "patches.jsonl": lambda file: model.classify([b"", image], out=file),
        "explain.png": lambda file: model.explain(image, out=file),
    }


NAMES = (
    "export.parquet answers.parquet answers.csv answers.jsonl classify.html eval.html audit.csv "
    "continual.html patches.model patches.jsonl explain.png"
).split()


def persons_file(path):
    if path.suffix == ".parquet":
        return vector_file(path, random_vectors(2))
    texts = {".csv": "id,label,decision\n", ".jsonl": '{"uri": "a.jpg", "label": "hat"}\n'}
    return put(path, picture() if path.suffix == ".png" else texts.get(path.suffix, "<p>Mine"))


def assert_refused(write, file, match):
    before = Path(file).read_bytes()
    with pytest.raises(RaykbError, match=match):
        write(file)
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("name", NAMES)
def test_an_output_replaces_an_empty_file_and_its_own_but_not_a_persons(writers, tmp_path, name):
    write, file = writers[name], tmp_path / name
    assert_refused(write, persons_file(file), "is no earlier")
    write(put(file, b""))
    first = file.stat()
    write(file)
    assert first.st_size > 0
    assert file.stat().st_ino != first.st_ino


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("export.parquet", "answers.parquet"),
        ("answers.parquet", "export.parquet"),
        ("audit.csv", "answers.csv"),
        ("answers.csv", "audit.csv"),
        ("classify.html", "continual.html"),
    ],
)
def test_an_output_of_another_kind_stays(writers, tmp_path, earlier, later):
    writers[earlier](file := tmp_path / earlier)
    assert_refused(writers[later], file, "is no earlier")


def test_answers_stay_once_a_person_has_added_a_column(writers, tmp_path):
    writers["answers.csv"](file := tmp_path / "answers.csv")
    file.write_text(file.read_text().replace("\n", ",checked by\n", 1))
    assert_refused(writers["answers.csv"], file, "is no earlier")


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_written_inside_a_bank(writers, bank, tmp_path, name):
    (tmp_path / "link").symlink_to(f"{bank.address}/data")
    with pytest.raises(RaykbError, match="is inside the bank"):
        writers[name](tmp_path / "link" / name)
    assert not (tmp_path / "link" / name).exists()


@pytest.fixture
def shard(bank, tmp_path):
    """An earlier export, in a folder of shards."""
    bank.export(file := tmp_path / "shards/a.parquet")
    return file


def spellings(file):
    (link := file.parents[1] / "link.parquet").symlink_to(file)
    (folder := file.parents[1] / "linked").symlink_to(file.parent)
    os.link(file, hard := file.parents[1] / "hard.parquet")
    return [file, link, folder / file.name, hard, f"{file.parent}/../shards/./{file.name}"]


@pytest.mark.parametrize("added", ["shards", "shards/a.parquet", "links"])
def test_an_export_that_became_a_source_of_the_bank_stays(shard, tmp_path, added):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/other.parquet").symlink_to(shard)
    copy = raykb.Bank(tmp_path / "copy")
    copy.add(tmp_path / added)
    for file in spellings(shard):
        assert_refused(copy.export, file, "would overwrite the source .* of the bank")
    assert_refused(lambda file: copy.export(file, at=1), shard, "would overwrite the source")


def test_answers_never_replace_a_shard_that_they_are_about(bank, shard):
    for file in spellings(shard):
        assert_refused(lambda out: bank.classify(shard.parent, out=out), file, "the source")


def test_earlier_answers_that_are_now_the_queries_stay(model, marks, tmp_path):
    model.classify(marks, out=(file := tmp_path / "answers.jsonl"))
    (tmp_path / "link.jsonl").symlink_to(file)
    assert_refused(lambda out: model.classify(tmp_path / "link.jsonl", out=out), file, "the source")


def test_answers_beside_a_folders_images_are_replaced(model, marks, tmp_path):
    folder = shutil.copytree(marks, tmp_path / "marks")
    for _ in range(2):
        assert len(model.classify(folder, out=folder / "answers.parquet")) == 9


def test_an_audit_of_another_bank_keeps_its_decisions(bank, tmp_path):
    other = vector_bank(tmp_path / "other", random_vectors(4), None)
    other.audit(file := tmp_path / "audit.csv", all=True)
    file.write_text(file.read_text().replace("e,,", "e,remove,"))
    assert_refused(bank.audit, file, "decisions that were not applied")


@pytest.mark.parametrize("name", ["bank.parquet", "notes.txt", "logs"])
def test_a_server_appends_only_to_a_log(bank, tmp_path, name, monkeypatch):
    served = []
    monkeypatch.setattr(
        "raykb.serving.deployments.server.serve", lambda *arguments: served.append(arguments)
    )
    put(tmp_path / "notes.txt", "mine")
    put(tmp_path / "logs/answers.jsonl", '{"uri": "a.jpg"}\n')
    with pytest.raises(RaykbError, match="Name another file"):
        bank.serve(log_answers=tmp_path / name)
    line = '{"time": "2024-01-01T00:00:00", "vote": "ridge", "k": 200, "query_id": null}\n'
    bank.serve(log_answers=put(tmp_path / "log.jsonl", line))
    assert len(served) == 1


def test_the_refusal_comes_before_the_work(bank, tmp_path):
    stages = []
    watched = raykb.Bank(bank.address, progress=lambda stage, *_: stages.append(stage))
    assert_refused(lambda file: watched.eval(report=file), put(tmp_path / "a.html", "x"), "earlier")
    assert stages == []
