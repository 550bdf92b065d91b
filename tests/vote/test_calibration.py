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
    bank = vector_bank(tmp_path, *clusters(20, noise=0.25))
    confidences = [each.confidence for each in bank.classify(clusters(10, seed=1, noise=0.25)[0])]
    assert 0.95 < np.quantile(confidences, 0.2) <= max(confidences) < 1


def test_an_image_of_no_class_has_a_low_confidence(tmp_path):
    vectors, labels = clusters(60, classes=8, noise=0.3)
    answers = vector_bank(tmp_path, vectors[:120], labels[:120]).classify(vectors[120:])
    assert np.mean([answer.unknown for answer in answers]) > 0.9
    assert all(answer.confidence < 0.5 for answer in answers if answer.unknown)
    assert np.mean([answer.confidence for answer in answers]) < 0.1


def test_a_bank_of_one_class_gives_no_confidence_but_knows_a_stranger(tmp_path):
    vectors, labels = clusters(100, noise=0.3)
    bank = vector_bank(tmp_path, vectors[:80], labels[:80])
    own, strange = bank.classify(vectors[80:100]), bank.classify(vectors[100:])
    assert {answer.confidence for answer in own + strange} == {None}
    assert sum(answer.unknown for answer in own) <= 3
    assert np.mean([answer.unknown for answer in strange]) > 0.9


def test_an_odd_image_is_no_longer_unknown_once_it_is_stored(tmp_path):
    bank, odd = vector_bank(tmp_path, *clusters(100, noise=0.3)), random_vectors(1, 24, seed=7)
    assert bank.classify(odd)[0].unknown
    bank.add(vector_file(tmp_path / "odd.parquet", odd, ["c3"], first=1000))
    [answer] = bank.classify(odd)
    assert (answer.label, answer.unknown) == ("c3", False)
    assert answer.confidence > 0.5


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
