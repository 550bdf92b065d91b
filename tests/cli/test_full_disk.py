"""A limit on the size of files makes writes fail as they do on a full disk."""

import contextlib
import os
import resource
import subprocess
import sys

import pytest

import raykb
from raykb import RaykbError
from tests.makers import clusters, marked_folders, vector_bank


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_fails_cleanly(write, file):
    write(file)
    earlier = file.read_bytes()
    with pytest.raises(RaykbError, match=f"Can't write {file}: .* Make room"), room_for(500):
        write(file)
    assert (file.read_bytes(), os.listdir(file.parent)) == (earlier, [file.name])


@pytest.mark.parametrize(
    "name", ["export.parquet", "audit.csv", "report.html", "a.parquet", "a.csv", "a.jsonl"]
)
def test_an_output_is_named_and_the_earlier_one_stays(tmp_path, name):
    vectors, labels = clusters(8)
    bank = vector_bank(tmp_path, vectors, labels)
    writers = {
        "export.parquet": bank.export,
        "audit.csv": lambda file: bank.audit(file, all=True),
        "report.html": lambda file: bank.classify(vectors, report=file),
    }
    write = writers.get(name, lambda file: bank.classify(vectors, out=file))
    assert_fails_cleanly(write, tmp_path / "out" / name)


def test_so_is_a_drawing(tmp_path):
    marks, model = marked_folders(tmp_path / "marks", each=3), raykb.PatchModel(tmp_path / "model")
    model.fit(marks, entries=8, epochs=1)
    image = marks / "cross/0.png"
    assert_fails_cleanly(lambda file: model.explain(image, out=file), tmp_path / "out/why.png")


def test_answers_that_do_not_fit_are_not_blamed_on_the_report(tmp_path):
    vectors, labels = clusters(8)
    bank = vector_bank(tmp_path, vectors, labels)
    report = tmp_path / "report.html"
    assert_fails_cleanly(
        lambda file: bank.classify(vectors, out=file, report=report), tmp_path / "out/a.jsonl"
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's /dev/full")
def test_redirected_output_gets_one_line(tmp_path):
    bank = vector_bank(tmp_path, *clusters(2))
    with open("/dev/full", "w") as full:
        command = sys.executable, "-m", "raykb", "info", bank.address
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left on device" in done.stderr
