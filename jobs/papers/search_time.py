"""The paper's Figure 5: how long search takes beside encoding."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from papers import published
from papers.tables import TableRow
from raykb import encoders, vectors
from raykb.bank.schema import FRAGMENT_ROWS
from raykb.search import exact
from raykb.search.blocks import Block, Matrix, device_for


def figure_5(encoder: str, sizes: list[int]) -> Iterator[TableRow]:
    """Exact search as a share of encoding, in time. Neither depends on what the images show."""
    fingerprint, generator = encoders.describe(encoder, precision="float"), np.random.default_rng(0)
    encode, count = encoders.load(fingerprint), 256 if encoders.has_gpu() else 32
    pixels = generator.integers(0, 256, (count, *fingerprint.input_shape), np.uint8)
    encoding = _seconds(lambda: encode(pixels)) / len(pixels)

    def random_vectors(rows: int) -> np.ndarray:
        return generator.standard_normal((rows, fingerprint.dimension), np.float32)

    def block(start: int, stop: int) -> Block:
        names = [f"{row:032x}" for row in range(start, stop)]
        samples = dict.fromkeys(("id", "label", "uri", "meta"), names) | {"row": range(start, stop)}
        stored = vectors.for_storage(random_vectors(stop - start))
        matrix = Matrix.of(stored, device_for(stored.nbytes))
        return Block(matrix, np.arange(stop - start), pa.record_batch(samples))

    queries = random_vectors(1000)  # The paper's batch.
    for size in sizes:
        edges = itertools.pairwise([*range(0, size, FRAGMENT_ROWS), size])
        search = functools.partial(exact.search, [block(*each) for each in edges], queries, 10)
        searching = _seconds(search) / len(queries)
        measure = f"search {1000 * searching:.2f} ms / encode {1000 * encoding:.1f} ms"
        figure = published.SEARCH_OVERHEAD.get((encoder, size))
        yield TableRow(
            "Figure 5", f"{size:,} samples", encoder, measure, figure, 100 * searching / encoding
        )


def _seconds(action: Callable[[], object]) -> float:
    action()  # To warm up.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
