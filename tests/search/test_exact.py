import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykb import ids
from raykb.search import blocks, exact, gpu, passes
from raykb.search.blocks import Block, Matrix
from raykb.search.neighbors import merge
from raykb.vectors import for_storage, unit
from tests.makers import brute_force, random_vectors


def block(vectors, names):
    blank = [""] * len(names)
    columns = {"id": names, "label": blank, "uri": blank, "meta": blank, "row": range(len(names))}
    return Block(Matrix.of(vectors), np.arange(len(names)), pa.record_batch(columns))


def sharded_search(vectors, names, queries, k, shards):
    parts = [[block(vectors[n::shards].copy(), names[n::shards])] for n in range(shards)]
    return merge([exact.search(part, queries, k) for part in parts], k)


@given(st.integers(8, 300), st.integers(1, 300), st.integers(1, 40), st.integers(1, 8))
def test_any_number_of_shards_finds_the_brute_force_neighbors(rows, distinct, k, shards):
    # Few distinct vectors make long runs of ties.
    vectors = for_storage(random_vectors(distinct))[np.arange(rows) % distinct]
    names = [ids.of(bytes(number)) for number in range(rows)]
    queries = random_vectors(3, seed=1)
    found = sharded_search(vectors, names, queries, k, shards)
    for number, query in enumerate(queries):
        distances, expected = zip(*brute_force(names, vectors, query, k), strict=True)
        assert found.ids[number].tolist() == list(expected)
        assert found.distances[number] == pytest.approx(distances, abs=1e-8)


def test_differences_too_small_for_float32_still_decide():
    vectors = np.zeros((200, 4), np.float16)
    vectors[:, 0], vectors[:, 1] = 1, np.arange(200, 0, -1) * 2.0**-20
    names = [f"{number:032x}" for number in range(200)]
    found = exact.search([block(vectors, names)], np.array([[1, 0, 0, 0], [0, 1, 0, 0]], "f4"), 3)
    assert found.ids.tolist() == [names[:-4:-1], names[:3]]


def test_a_distance_has_the_same_bits_in_any_batch_and_split():
    vectors, queries = for_storage(random_vectors(9000, 64)), random_vectors(1100, 64, seed=1)
    names = [f"{number:032x}" for number in range(9000)]
    together = sharded_search(vectors, names, queries, 10, shards=1)
    alone = sharded_search(vectors, names, queries[-1:], 10, shards=3)
    assert together.distances[-1].tolist() == alone.distances[0].tolist()


@pytest.fixture(params=["library", "kernels"])
def either_way(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(blocks, "_LEAST_NUMBERS_TO_COMPILE", 0)


@pytest.mark.parametrize("queries", [1, 7, 40])
@pytest.mark.parametrize("shape", ["spread", "tight", "copies", "sorted"])
def test_every_pass_finds_the_true_neighbors_among_holes(either_way, queries, shape):
    drawn = random_vectors(12_000 + queries, 33)
    drawn = {"tight": 1 + drawn / 300, "copies": drawn[np.arange(len(drawn)) % 9]}.get(shape, drawn)
    asked, vectors = drawn[-queries:], for_storage(drawn[:12_000])
    if shape == "sorted":  # Every sampled row is among the farthest.
        vectors[::61] = for_storage(-asked.mean(axis=0))
    names = [f"{number:032x}" for number in range(12_000)]
    live = np.arange(12_000) % 5 > np.repeat([0, 2], 6000)
    halves = (slice(0, 6000), slice(6000, None))
    found = exact.search([block(vectors[h], names[h]).where(live[h]) for h in halves], asked, 30)

    distances = 1 - unit(asked) @ unit(vectors).T
    distances[:, ~live] = 9
    assert found.distances == pytest.approx(np.sort(distances)[:, :30], abs=1e-8)
    rows = np.vectorize(lambda name: int(name, 16))(found.ids)
    assert found.distances == pytest.approx(np.take_along_axis(distances, rows, 1), abs=1e-8)
    if shape == "copies":
        assert (rows == distances.round(9).argsort(kind="stable")[:, :30]).all()


@pytest.mark.parametrize("kind", [passes.FloatPass, passes.StreamingPass, passes.IntegerPass])
def test_a_pass_never_bounds_a_cosine_from_below(kind):
    # Equal numbers all round the same way, which is the worst case.
    drawn = np.vstack([random_vectors(200, 512), np.ones((1, 512)), -np.eye(512)[:3], np.tri(512)])
    vectors, queries = for_storage(drawn), unit(drawn[::3])
    [tile] = blocks.tiles([block(vectors, [""] * len(vectors))], 10**4)
    scores, margins = kind(torch.from_numpy(queries).float())(tile)
    slack = (scores + margins).numpy() - unit(vectors) @ queries.T
    assert 0 <= slack.min() <= slack.max() < 0.002


def test_the_gpus_way_of_choosing_also_holds_on_a_cpu(monkeypatch):
    monkeypatch.setattr(gpu, "_bytes_for_scores", lambda _: 0)
    vectors, queries = for_storage(random_vectors(3001, 32)), unit(random_vectors(11, 32, seed=1))
    live = np.arange(3001) % 3 > 0
    parts = (slice(0, 1001), slice(1001, None))
    held = [block(vectors[each], [""] * len(live[each])).where(live[each]) for each in parts]
    picks, bounds = gpu.choose(held, torch.from_numpy(queries).float(), 20)
    for own, limits, cosines in zip(picks, bounds.numpy(), queries @ unit(vectors).T, strict=True):
        assert live[own].all() and (cosines[own] <= limits).all()
        assert np.delete(np.where(live, cosines, -1), own).max() <= limits[-1] < limits[0]
