import pytest

from tests.makers import vector_file


@pytest.fixture
def three(bank, tmp_path):
    file = vector_file(tmp_path / "bank.parquet", [[1, 0], [1, 0.1], [0, 1]], ["a", "a", "b"])
    bank.add(file, encoder="none")
    return bank


def test_scores_are_those_worked_out_by_hand(three, tmp_path):
    vectors = [[1, 0], [1, 0], [0, 1], [0, 1], [0, 1], [0, 0]]
    file = vector_file(tmp_path / "test.parquet", vectors, ["a", "a", "a", "b", "c", "a"])
    scores = three.eval(file, k=2, vote="majority")
    assert (scores.count, scores.accuracy, scores.top5) == (5, 3 / 5, 4 / 5)
    assert scores.balanced_accuracy == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert scores.per_class["a"]["recall"] == 2 / 3
    assert (scores.labels_not_in_bank, len(scores.rejected)) == (["c"], 1)


def test_without_a_source_no_sample_votes_for_itself(three):
    scores = three.eval(k=1)
    assert (scores.count, scores.accuracy) == (3, 2 / 3)
