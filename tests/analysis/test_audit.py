import csv

import numpy as np
import pytest

from raykb import RaykbError
from raykb.analysis.retyping import may_have_become
from tests.makers import clusters, labels_by_name, put, vector_bank

NAMES = ["<script>", "=1+1", "it's", "007", "猫", "1-2", "7", "1.10"]
# The first sample of each class has the next class's label.
WRONG = {f"v{20 * n}": name for n, name in enumerate(NAMES)}


@pytest.fixture
def bank(tmp_path):
    vectors, labels = clusters(20, classes=8, noise=0.25)
    given = [NAMES[(int(label[1:]) + (not n % 20)) % 8] for n, label in enumerate(labels)]
    return vector_bank(tmp_path, vectors, given)


@pytest.fixture
def rows(bank, tmp_path):
    bank.audit(tmp_path / "audit.csv")
    with open(tmp_path / "audit.csv", encoding="utf-8-sig", newline="") as file:
        return {row["uri"]: row for row in csv.DictReader(file)}


def saved(path, rows, without=(), **dialect):
    names = [name for name in next(iter(rows.values())) if name not in without]
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, names, extrasaction="ignore", **dialect)
        writer.writeheader()
        writer.writerows(rows.values())
    return path


def test_wrong_labels_come_first_with_the_right_suggestion(bank):
    audited = bank.audit(all=True, shards=3)
    assert (audited.samples, audited.flagged, len(audited.findings)) == (160, 8, 160)
    assert {each.uri: each.suggested for each in audited.findings[:8]} == WRONG
    assert all(each.suggested == each.label for each in audited.findings[8:])
    scores = [each.score for each in audited.findings]
    assert scores == sorted(scores, reverse=True)


def test_near_duplicates_with_other_labels_are_named(tmp_path):
    vectors, labels = clusters(20, noise=0.25)
    bank = vector_bank(tmp_path, np.vstack([vectors, vectors[0] + 0.001]), [*labels, "lone"])
    [finding] = bank.audit().findings
    assert (finding.uri, finding.suggested) == ("v120", "c0")
    assert [(twin.uri, twin.label) for twin in finding.near_duplicates] == [("v0", "c0")]


def test_the_only_picture_of_a_class_is_not_flagged(tmp_path):
    vectors, labels = clusters(20, noise=0.25)
    assert vector_bank(tmp_path, vectors[:101], labels[:101]).audit().flagged == 0


def test_the_file_holds_text_and_no_formula(rows):
    assert list(rows["v0"])[:7] == "id uri label suggested score flagged decision".split()
    assert {row["label"] for row in rows.values()} == {*NAMES, "'=1+1"} - {"=1+1"}
    assert {(row["flagged"], row["decision"]) for row in rows.values()} == {("true", "")}


def test_review_applies_the_decisions_and_nothing_else(bank, rows, tmp_path):
    before, version = labels_by_name(bank), bank.info()["version"]
    rows["v0"]["decision"], rows["v20"]["decision"] = " Accept", "accept"
    rows["v40"]["decision"], rows["v60"]["decision"] = "KEEP", "remove"
    rows["v80"] |= {"decision": "accept", "suggested": "a new class"}
    rows["v100"]["suggested"] = "typed, but not decided"
    file = saved(tmp_path / "audit.csv", rows, delimiter=";")
    with pytest.raises(RaykbError, match="decisions that were not applied"):
        bank.audit(file)
    edited = bank.review(file)
    assert (edited.version, edited.changed, edited.skipped) == (version + 1, 5, [])
    del before["v60"]
    assert labels_by_name(bank) == before | {"v0": "<script>", "v20": "=1+1", "v80": "a new class"}
    again = bank.review(file)
    assert (again.version, again.skipped) == (edited.version, [])
    assert {each.uri for each in bank.audit(file).findings} == {"v100", "v120", "v140"}


def test_what_a_spreadsheet_retyped_is_understood(bank, rows, tmp_path):
    retyped = {"007": "7", "1.10": "1,1", "1-2": "02-Jan", "猫": "?", "'=1+1": "=1+1"}
    for row in rows.values():
        row |= {name: retyped.get(row[name], row[name]) for name in ("label", "suggested")}
        row |= {"id": "1.23457E+31", "flagged": "TRUE", "decision": "accept"}
    file = saved(tmp_path / "saved.csv", rows)
    put(file, "Audit of Monday\r\n\r\n" + file.read_text())
    assert bank.review(file).changed == 8
    assert labels_by_name(bank).items() >= WRONG.items()


def test_without_the_key_a_doubtful_label_is_refused(bank, rows, tmp_path):
    rows["v140"] |= {"suggested": "1.1", "decision": "accept"}
    assert bank.review(saved(tmp_path / "a.csv", rows, without=["key"])).changed == 1
    assert labels_by_name(bank)["v140"] == "1.10"
    rows["v60"] |= {"suggested": "7", "decision": "accept"}
    with pytest.raises(RaykbError, match="'7' may be any of the classes 007, 7"):
        bank.review(saved(tmp_path / "a.csv", rows, without=["key"]))


def test_rows_that_changed_since_the_audit_are_named(bank, rows, tmp_path):
    bank.review(saved(tmp_path / "a.csv", {"v140": rows["v140"] | {"decision": "keep"}}))
    bank.relabel("v0", to="mended")
    bank.remove("v20")
    bank.relabel(label="1-2", to="dated")
    for row in rows.values():
        row["decision"] = "accept"
    edited = bank.review(saved(tmp_path / "a.csv", rows))
    uris = {row["id"]: uri for uri, row in rows.items()}
    assert {uris[each.id]: each.reason for each in edited.skipped} == {
        "v0": "relabelled to mended since the audit",
        "v20": "removed since the audit",
        "v80": "relabelled to dated since the audit",
        "v100": "the suggested class is gone since the audit",
        "v140": "kept since the audit",
    }
    assert edited.changed == 3


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"decision": "yes"}, "line \\d+: write accept, keep or remove"),
        ({"decision": "accept", "suggested": ""}, "no suggested label"),
        ({"decision": "remove", "id": "f" * 32}, "of different samples"),
        ({"decision": "remove", "id": "1E+31", "key": ""}, "is no id"),
    ],
)
def test_one_bad_row_stops_the_review(bank, rows, tmp_path, cells, message):
    rows["v0"]["decision"], before = "accept", bank.info()
    rows["v140"] |= cells
    with pytest.raises(RaykbError, match=message):
        bank.review(saved(tmp_path / "a.csv", rows))
    assert bank.info() == before


@pytest.mark.parametrize(
    ("label", "cell", "expected"),
    [
        ("true", "TRUE", True),
        ("1e3", "1000", True),
        ("123456789012", "1.23457E+11", True),
        ("2024-03-01", "3/1/2024", True),
        ("MARCH1", "1-Mar", True),
        ("50%", "0.5", True),
        ("123456", "123457", False),
        ("cat", "dog", False),
        ("1-2", "marmot", False),
    ],
)
def test_retyping(label, cell, expected):
    assert may_have_become(label, cell) == expected
