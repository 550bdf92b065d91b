import numpy as np
import pytest

from raykb.vote.holding_out import near_duplicates
from tests.makers import clusters, random_vectors, vector_bank, vector_file


@pytest.mark.parametrize(("vote", "copies"), [("ridge", 1), ("ridge", 5), ("majority", 1)])
def test_confidence_and_unknown_hold_for_new_queries(tmp_path, vote, copies):
    vectors, labels = clusters(250)
    vectors = np.tile(vectors, (copies, 1)) + 0.05 * random_vectors(1500 * copies, 24, seed=2)
    bank = vector_bank(tmp_path, vectors, labels * copies)
    scores = bank.eval(
        vector_file(tmp_path / "test.parquet", *clusters(600, seed=1)), vote=vote, k=50
    )
    assert 0.5 < scores.accuracy < 0.9  # Far enough from certainty for calibration to matter.
    assert scores.calibration_error < 0.04
    assert 0.02 < scores.unknown_rate < 0.07
    assert all(answer.unknown for answer in bank.classify(-vectors[:20], vote=vote, k=50))


def test_a_bank_without_mistakes_is_confident_but_not_certain(tmp_path):
    bank = vector_bank(tmp_path, *clusters(20, noise=0.1))
    confidences = [answer.confidence for answer in bank.classify(clusters(5, seed=1, noise=0.1)[0])]
    assert 0.95 < min(confidences) <= max(confidences) < 1


def test_classes_of_one_sample_give_no_confidence(tmp_path):
    bank = vector_bank(tmp_path, *clusters(1, classes=80))
    assert bank.classify(random_vectors(1, 24))[0].confidence is None


@pytest.mark.parametrize(
    ("distances", "count"),
    [
        ([0.5, 0.6, 0.7], 0),
        ([0.1, 0.15, 0.19, 0.25], 3),
        ([0.3, 0.35, 0.7, 0.8], 2),
        ([0.7, 1.5], 0),
        ([], 0),
    ],
)
def test_near_duplicates_are_very_close_or_set_apart(distances, count):
    assert near_duplicates(np.array(distances), spread=1.0) == count
