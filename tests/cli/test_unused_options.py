"""An option that would have no effect is refused."""

import shlex

import numpy as np
import pytest

from raykb import RaykbError
from raykb.cli import main
from tests.makers import random_vectors, vector_bank


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bank = vector_bank(tmp_path, random_vectors(9), None)
    bank.tag("first")
    return bank


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval bank --label hat", "--label is for a source"),
        ("eval bank --label-depth 1", "--label-depth is for a source"),
        ("eval bank --label-separator ,", "--label-separator is for a source"),
        ("eval bank --path-column file", "--path-column is for a source"),
        ("eval bank --label-column kind", "--label-column is for a source"),
        ("eval bank --group-by ''", "--group-by is empty"),
        ("eval bank --report ''", "A path is empty"),
        ("classify bank bank.parquet --out ''", "A path is empty"),
        ("classify bank bank.parquet --vote ''", "--vote is empty"),
        ("audit bank --out ''", "A path is empty"),
        ("add bank bank.parquet --encoder ''", "--encoder is empty"),
        ("index bank --drop --recall 0.97", "--recall is for building an index"),
        ("index bank --drop --shards 2", "--shards is for building an index"),
        ("tag bank first 1 --delete", "Leave out the version"),
        ("remove bank --label c0 --label c1", "--label takes one value"),
        ("classify bank bank.parquet -k 1 -k 2", "-k takes one value"),
        ("patches explain model a.png --out=a.png --out b.png", "--out takes one value"),
    ],
)
def test_on_the_command_line(bank, capsys, line, message):
    history = bank.history()
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(line))
    assert ended.value.code != 0
    assert message in str(ended.value.code) + capsys.readouterr().err
    assert bank.history() == history


@pytest.mark.parametrize(
    "line", ["index bank --drop", "remove bank --where label=c0 --where uri=v0 --json --json"]
)
def test_their_neighbors_still_work(bank, line):
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    assert ended.value.code == 0


def test_in_python(bank):
    with pytest.raises(RaykbError, match="list of sources is empty"):
        bank.eval([])  # As from a pattern that matched no file.
    with pytest.raises(RaykbError, match="--images is for a source"):
        bank.eval(images=".")
    with pytest.raises(RaykbError, match="--path-column"):
        bank.classify(np.ones((1, 8)), path_column="file")
