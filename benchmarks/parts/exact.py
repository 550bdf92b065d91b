"""Exact search beside FAISS's IndexFlatIP, or on a GPU beside a plain product and top-k."""

from functools import partial

import numpy as np
import pyarrow as pa
import torch

from benchmarks.bench import ROWS, seconds
from benchmarks.large_bank import drawn_like
from raykb.search import exact
from raykb.search.blocks import Block, Matrix

FRAGMENT = 65_536
K = 10


def blocks_of(vectors, device):
    blocks = []
    for start in range(0, len(vectors), FRAGMENT):
        rows = range(start, min(start + FRAGMENT, len(vectors)))
        names = [f"{row:032x}" for row in rows]
        samples = dict.fromkeys(("id", "label", "uri", "meta"), names) | {"row": rows}
        matrix = Matrix.of(vectors[start : rows.stop], device)
        blocks.append(Block(matrix, np.arange(len(rows)), pa.record_batch(samples)))
    return blocks


def peer_for(vectors, device):
    if device == "cuda":
        held = torch.from_numpy(vectors).cuda()

        def search(queries):
            return (torch.from_numpy(queries).cuda().half() @ held.T).topk(K).indices.cpu().numpy()

        return "torch float16 product and top-k", search, held.nbytes
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    faiss.normalize_L2(wide := vectors.astype(np.float32))  # Rounding left them a little off.
    index.add(wide)
    return "FAISS IndexFlatIP", lambda queries: index.search(queries, K)[1], 2 * vectors.nbytes


def measure(bench):
    everything = np.concatenate([drawn for _, drawn in drawn_like(bench.real, ROWS)])
    queries = bench.queries(1000)
    for stride in (16, 4, 1):
        vectors = np.ascontiguousarray(everything[::stride])
        blocks = blocks_of(vectors, bench.device)
        name, theirs, their_bytes = peer_for(vectors, bench.device)
        ours = partial(exact.search, blocks, k=K)
        warm = queries if bench.device == "cuda" else queries[:32]
        same = np.sort(ours(warm).rows) == np.sort(theirs(warm))
        repeats = 9 if bench.device == "cuda" else 1
        batch = [
            seconds(partial(each, queries), repeats) for each in (ours, theirs)
        ]  # s = ms each.
        for series, time, size in zip(
            ("raykb, exact", name), batch, (sum(e.nbytes for e in blocks), their_bytes), strict=True
        ):
            bench.point("time", series, len(vectors), time)
            bench.point("memory", series, len(vectors), size / 1e9)

    bench.figure(f"Queries for which {name} finds the same ten", f"{same.all(axis=1).mean():.1%}")
    bench.compare("Exact search, a query in a batch of 1,000", batch[0], name, batch[1], "ms")
    ours(queries[:1])
    one = [1000 * seconds(partial(each, queries[:1]), 15) for each in (ours, theirs)]
    bench.compare("Exact search, one query", one[0], name, one[1], "ms")
