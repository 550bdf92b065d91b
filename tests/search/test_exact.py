import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykb import ids
from raykb.search import exact
from raykb.search.blocks import Block, Matrix
from raykb.search.neighbors import merge
from raykb.vectors import for_storage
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
