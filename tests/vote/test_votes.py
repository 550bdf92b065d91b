from collections import Counter

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge

import raykb
from raykb.search.moments import Moments
from raykb.vectors import unit
from raykb.vote import ridge
from raykb.vote.space import Space
from raykb.vote.verdicts import best_five, by_class
from tests.makers import clusters, random_vectors, vector_bank, vector_file


def test_a_tie_goes_to_the_class_with_the_nearest_member():
    assert list(best_five(by_class(["c", "z", "a", "a", "z"], np.ones(5)))) == ["z", "a", "c"]


def test_ridge_weights_are_those_of_kernel_ridge_regression():
    neighbors, [query] = unit(random_vectors(30)), unit(random_vectors(1, seed=1))
    # On unit vectors exp((a·b − 1) / w) is the Gaussian kernel of length √w.
    kernel = RBF(length_scale=1) + 0.3 * RBF(length_scale=0.1**0.5)
    model = KernelRidge(alpha=0.001, kernel=kernel).fit(neighbors, np.eye(30))
    assert ridge.weights(query, neighbors, ridge.CLASSIFY_KERNEL) == pytest.approx(
        model.predict([query])[0], abs=1e-9
    )


def relabel_every_tenth(bank, vectors, labels):
    """To the next class. Gives those samples' vectors and new labels."""
    vectors, labels = vectors[::10], np.array([f"c{(int(e[1:]) + 1) % 6}" for e in labels[::10]])
    ids = bank.search(vectors, 1).ids[:, 0]
    for label in set(labels):
        bank.relabel(ids[labels == label].tolist(), to=label)
    return vectors, labels


@pytest.mark.parametrize("sizes", [[200] * 6, [2000, 10, 2000, 10, 10, 10]])
def test_a_stored_image_and_its_close_copy_get_its_label(tmp_path, sizes):
    vectors, labels = clusters(sizes, dimension=64)
    bank = vector_bank(tmp_path, vectors, labels)
    mended, new = relabel_every_tenth(bank, vectors, labels)
    for noise, least in ((0, 0.99), (0.1, 0.95)):
        answers = bank.classify(mended + noise * random_vectors(len(mended), 64, seed=5))
        assert np.mean([answer.label for answer in answers] == new) >= least
        assert not any(answer.unknown for answer in answers)


def test_a_mistake_added_under_its_true_label_is_mended(tmp_path):
    bank = vector_bank(tmp_path, *clusters(300))
    vectors, labels = clusters(50, seed=1)
    wrong = np.flatnonzero([answer.label for answer in bank.classify(vectors)] != np.array(labels))
    truths = [labels[number] for number in wrong]
    assert len(wrong) > 30
    bank.add(vector_file(tmp_path / "mistakes.parquet", vectors[wrong], truths, first=5000))
    assert [answer.label for answer in bank.classify(vectors[wrong])] == truths


def test_the_most_neighbors_may_all_be_identical():
    neighbors = np.repeat(unit(random_vectors(1, 512)), 1000, axis=0).astype(np.float32)
    assert ridge.weights(neighbors[0], neighbors, ridge.CLASSIFY_KERNEL).sum() == pytest.approx(
        1, abs=0.01
    )


def test_tiny_classes_do_not_take_a_large_ones_queries(tmp_path):
    def drawn(each_of_large, each_tiny, seed):
        sizes = [each_of_large] * 40 + [each_tiny] * 60
        vectors, labels = clusters(sizes, classes=100, seed=seed, dimension=64, noise=0.7)
        return vectors, ["other" if int(label[1:]) < 40 else label for label in labels]

    bank = vector_bank(tmp_path, *drawn(500, 3, seed=0))
    scores = bank.eval(vector_file(tmp_path / "test.parquet", *drawn(10, 5, seed=1))).per_class
    assert scores.pop("other")["recall"] > 0.9
    assert np.mean([each["recall"] for each in scores.values()]) > 0.3


def test_the_space_whitens_the_scatter_within_classes():
    vectors, labels = clusters(3000, classes=3, dimension=6)
    vectors = unit(vectors * [1, 2, 1, 1.5, 1, 1])
    space = Space.of(Moments.of(vectors, labels))
    by_class = vectors.reshape(3, 3000, 6)
    residuals = (by_class - by_class.mean(axis=1, keepdims=True)).reshape(-1, 6)
    assert np.cov((residuals @ space.within).T) == pytest.approx(np.eye(6), abs=0.2)
    assert space.spread == pytest.approx((residuals**2).sum(axis=1).mean(), rel=0.01)


def test_a_score_is_the_sum_of_its_neighbors_weights(tmp_path):
    bank, query = vector_bank(tmp_path, *clusters(50)), clusters(1, seed=1)[0][:1]
    [whole], [brief] = bank.classify(query, evidence=200), bank.classify(query)
    sums = Counter()
    for neighbor in whole.neighbors:
        sums[neighbor.label] += neighbor.weight
    assert len(whole.neighbors) == 200
    assert whole.scores == pytest.approx(dict(sums.most_common(5)))
    assert whole.label == brief.label == sums.most_common(1)[0][0]
    heaviest = sorted(whole.neighbors, key=lambda neighbor: -neighbor.weight)[:10]
    assert brief.neighbors == sorted(heaviest, key=lambda neighbor: neighbor.distance)


def test_copies_of_one_sample_do_not_outvote_a_nearer_one(tmp_path):
    bank = vector_bank(
        tmp_path, [[1, 0.1, 0], *[[0.5, 1, 0]] * 9, [0, 0, 1]], ["near", *["copied"] * 9, "far"]
    )
    query = np.array([[1, 0.2, 0]])
    assert [bank.classify(query, vote=vote)[0].label for vote in (None, "majority")] == [
        "near",
        "copied",
    ]


@pytest.mark.parametrize("rows", [[[1, 0]], [[1, 0], [1, 0]], [[1, 0], [0, 1]]])
def test_the_smallest_banks_answer_without_inventing_a_confidence(tmp_path, rows):
    [answer] = vector_bank(tmp_path, rows, ["a", "b"][: len(rows)]).classify(np.array([[1, 0.1]]))
    assert (answer.confidence, answer.unknown) == (None, False)
    assert np.isfinite([*answer.scores.values(), answer.neighbors[0].weight]).all()


def essentials(bank, queries, **options):
    return [
        value
        for answer in bank.classify(queries, **options)
        for part in (
            [answer.label, answer.confidence, answer.unknown],
            *((n.id, n.weight) for n in answer.neighbors),
        )
        for value in part
    ]


def test_answers_depend_on_what_a_bank_holds_not_on_its_history_or_shards(tmp_path, monkeypatch):
    (vectors, labels), queries = clusters(40), clusters(10, seed=1)[0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    at_once = essentials(vector_bank(tmp_path / "once", vectors, labels), queries)
    expected = pytest.approx(at_once, abs=1e-5)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))  # So that it calibrates anew.
    grown = raykb.Bank(tmp_path / "grown")
    for start in range(200, -1, -40):
        rows, file = slice(start, start + 40), tmp_path / f"{start}.parquet"
        # Each class first comes with a wrong label, and with two samples that will be removed.
        mistaken = (
            np.concatenate([vectors[rows], queries[:2]]),
            ["wrong", *labels[rows][1:], "x", "c0"],
        )
        grown.add(vector_file(file, *mistaken, first=start), encoder="none")
        assert essentials(grown, queries, shards=3) != expected
        grown.add(vector_file(file, vectors[rows], labels[rows], first=start), prune=True)
    assert essentials(grown, queries, shards=3) == expected
