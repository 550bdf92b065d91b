"""A new label that is probably a known one, spelled another way."""

import json
import shlex
import subprocess

import pytest

from tests.ingest.test_repeating_add import run
from tests.makers import random_vectors, vector_bank, vector_file

ALIKE = [
    ("hat", "Hat"),
    ("straße", "STRASSE"),
    ("t shirt", "t  shirt"),
    ("t shirt", "tshirt"),
    ("t shirt", "t\u00a0shirt"),
    ("1", "1.0"),
    ("7", "007"),
    ("1000", "1e3"),
    ("-0.5", "-.50"),
    ("size 7", "Size 07"),
]
UNLIKE = [
    ("hat", "hats"),
    ("1", "10"),
    ("1", "-1"),
    ("1.05", "1.5"),
    ("size 10", "size 1"),
    ("9" * 40, "9" * 39 + "8"),
]


def pairs(result):
    return [(each.label, each.like) for each in result.similar_labels]


def add_labels(bank, tmp_path, labels, **options):
    file = vector_file(tmp_path / "more.parquet", random_vectors(len(labels), seed=1), labels)
    return bank.add(file, **options)


@pytest.mark.parametrize(("known", "new"), ALIKE + UNLIKE)
def test_add_and_relabel_name_a_label_like_a_known_one(tmp_path, known, new):
    bank = vector_bank(tmp_path, random_vectors(2), [known, "other"])
    expected = [(new, known)] * ((known, new) in ALIKE)
    assert pairs(bank.relabel("v1", to=new, dry_run=True)) == expected
    assert pairs(add_labels(bank, tmp_path, [new, new], dry_run=True)) == expected
    assert pairs(add_labels(bank, tmp_path, [new, new])) == expected
    assert pairs(bank.add(tmp_path / "more.parquet")) == []


def test_among_new_labels_the_largest_is_to_stay(bank, tmp_path):
    tally = add_labels(bank, tmp_path, ["HAT", "Hat", "Hat", "hat", "Cap", "cap"], encoder="none")
    assert pairs(tally) == [("Cap", "cap"), ("HAT", "Hat"), ("hat", "Hat")]


def test_a_label_that_takes_the_others_place_is_not_named(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(2), ["hat", "hat"])
    assert pairs(bank.relabel(label="hat", to="Hat")) == []
    file = vector_file(tmp_path / "bank.parquet", random_vectors(2), ["HAT", "HAT"])
    assert pairs(bank.add(file, dry_run=True)) == pairs(bank.add(file)) == []


@pytest.mark.parametrize("new", ["-It's $HOME `x`;", "-it's\t$home `x`;"])
def test_the_printed_command_merges_them_when_a_shell_reads_it(tmp_path, new):
    known = "-it's $home `x`;"
    bank = vector_bank(tmp_path / "a b", random_vectors(2), [known, "other"])
    relabel = "relabel", bank.address, "v1", "--to", new
    [told] = json.loads(run(*relabel, "--dry-run", "--json"))["similar_labels"]
    printed = run(*relabel).splitlines()[-1]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {printed}"], text=True)
    assert words.split("\0")[:-1] == shlex.split(told["command"])
    run(*shlex.split(told["command"])[1:])
    assert bank.info()["labels"] == {known: 2}


def test_add_prints_the_command_among_many_classes(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(20_000), [f"c{n}" for n in range(20_000)])
    file = vector_file(tmp_path / "more.parquet", random_vectors(2, seed=1), ["C777", "d"])
    command = f"raykb relabel {bank.address} --label C777 --to c777"
    told = json.loads(run("add", bank.address, file, "--dry-run", "--json"))["similar_labels"]
    assert told == [{"label": "C777", "like": "c777", "command": command}]
    assert command in run("add", bank.address, file)
