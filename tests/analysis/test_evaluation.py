import json

import numpy as np
import pytest

from raykb import RaykbError
from tests.makers import clusters, put, random_vectors, vector_bank, vector_file


def test_scores_are_those_worked_out_by_hand(tmp_path):
    bank = vector_bank(tmp_path, [[1, 0], [1, 0.35], [0, 1]], ["a", "a", "b"])
    vectors = [[1, 0], [1, 0.7], [0.5, 1], [0.5, 1], [0.5, 1], [0, 0]]
    file = vector_file(tmp_path / "test.parquet", vectors, ["a", "a", "a", "b", "c", "a"])
    scores = bank.eval(file, k=2, vote="majority")
    assert (scores.count, scores.accuracy, scores.top5) == (5, 3 / 5, 4 / 5)
    assert scores.balanced_accuracy == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert (scores.largest_class_accuracy, scores.near_duplicates) == (3 / 5, 1)
    assert scores.per_class == {
        "a": {"count": 3, "precision": 1, "recall": 2 / 3},
        "b": {"count": 1, "precision": 1 / 3, "recall": 1},
        "c": {"count": 1, "precision": None, "recall": 0},
    }
    assert [tuple(pair.values()) for pair in scores.confused] == [("a", "b", 1), ("c", "b", 1)]
    assert (scores.labels_not_in_bank, len(scores.rejected)) == (["c"], 1)


def meaningless(rows, copies, noise):
    """Groups of similar vectors with random labels, on which only leakage beats chance."""
    vectors = np.repeat(random_vectors(rows, 64), copies, axis=0)
    groups = np.repeat(np.arange(rows), copies)
    return (
        vectors + noise * random_vectors(len(vectors), 64, 1),
        [f"c{g % 5}" for g in groups],
        groups,
    )


@pytest.mark.parametrize("copies", [1, 4])
def test_leave_one_out_leaves_near_duplicates_out_too(tmp_path, copies):
    scores = vector_bank(tmp_path, *meaningless(150, copies, noise=0.1)[:2]).eval()
    assert (scores.count, scores.near_duplicates) == (150, 150 * (copies > 1))
    assert scores.repeats == 150 * (copies - 1)
    assert scores.accuracy < 0.3


def test_group_by_leaves_out_samples_that_are_related_but_not_alike(tmp_path):
    vectors, labels, groups = meaningless(40, 50, noise=1.5)
    bank = vector_bank(tmp_path, vectors, labels, patient=groups)
    assert bank.eval(vote="majority").accuracy > 0.9
    assert bank.eval(vote="majority", group_by="patient").accuracy < 0.35
    with pytest.raises(RaykbError, match="No sample's meta has 'person'"):
        bank.eval(group_by="person")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "path,label\nred/0000.png,pink|red\nblue/0000.png,pink|red"),
        ("a.csv", "path,label\nred/0000.png,pink\nblue/0000.png,pink\nred/0000.png,red"),
        (
            "a.jsonl",
            "\n".join(
                json.dumps({"path": f"{c}/0000.png", "label": ["pink", "red"]})
                for c in ("red", "blue")
            ),
        ),
    ],
)
def test_any_of_several_labels_is_right(filled, photos, name, content):
    scores = filled.eval(put(photos / name, content), label_separator="|")
    assert (scores.count, scores.accuracy) == (2, 0.5)


def test_the_report_plots_what_it_promises(tmp_path, page):
    vectors, labels = clusters(40)
    bank = vector_bank(tmp_path, vectors, [label.replace("c0", "$猫<b>$") for label in labels])
    bank.eval(report=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    drawn = page.eval_on_selector_all(
        ".plots img", "all => all.filter(i => i.naturalWidth).map(i => i.alt)"
    )
    against = [f"Accuracy against {what}" for what in ("k", "bank size", "storage")]
    assert drawn == ["Confusion", "Reliability", *against]
