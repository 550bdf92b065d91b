"""The index beside FAISS tuned by hand, what it costs in accuracy, and classes that come later."""

import itertools
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raykb
from benchmarks.bench import seconds
from raykb.bank.index import search_params
from raykb.bank.snapshot import ROW, Snapshot
from raykb.execution.local import LocalExecutor
from raykb.vectors import from_arrow

K = 200
# The first is FAISS's usual advice. The second is raykb's own choice, without its ids and labels.
PEERS = {
    "IVF1024,PQ256x4fsr": faiss.METRIC_INNER_PRODUCT,
    "PCAR384,IVF1024,PQ192x4fs": faiss.METRIC_L2,
}


def recall(found, true):
    return float(np.mean([np.isin(*pair).mean() for pair in zip(true, found, strict=True)]))


def timed(search):
    """What a search found, and its milliseconds a query in a batch of 1,000."""
    found = search()
    return found, seconds(search, 3)


def peer_curve(name, vectors, rows, queries, true):
    """For each setting that no other beats: its recall, its time and its name."""
    metric, sample = PEERS[name], vectors[:: len(vectors) // 40_000].astype(np.float32)
    codes = faiss.index_factory(vectors.shape[1], name, metric)
    halves = faiss.index_factory(vectors.shape[1], "SQfp16", metric)
    index = faiss.IndexRefine(codes, halves)
    index.train(sample)
    for part in np.array_split(vectors, 20):
        index.add(part.astype(np.float32))
    tried = []
    for lists, factor in itertools.product((32, 48, 64, 96), (2.5, 3.5, 5, 8)):
        faiss.extract_index_ivf(codes).nprobe, index.k_factor = lists, factor
        start, numbers = time.perf_counter(), index.search(queries, K)[1]
        each = min(time.perf_counter() - start, seconds(partial(index.search, queries, K)))
        tried.append(
            (recall(rows[numbers], true), each, f"{name}, {lists} lists, refine ×{factor}")
        )
    return [a for a in tried if not any(b[0] > a[0] and b[1] < a[1] for b in tried)]


def speed(bench, snapshot):
    queries, params = bench.queries(1000), search_params(snapshot)
    sharded = LocalExecutor().sharded(snapshot, None)
    true = sharded.search(queries, K).rows
    for scale in (0.5, 0.7, 1.5, 2.5, 1):
        scaled = params._replace(
            lists=round(params.lists * scale), candidates=round(params.candidates * scale)
        )
        found, ours = timed(partial(replace(sharded, params=scaled).search, queries, K))
        bench.point("recall", "raykb", reached := recall(found.rows, true), 1000 / ours)
    bench.point("recall", "raykb as it tuned itself", reached, 1000 / ours)
    bench.figure("Recall at k = 200, for real queries", f"{reached:.3f}")
    bench.point("time", "raykb, index, k = 200", snapshot.count(), ours)
    del sharded

    tables = list(snapshot.scan([snapshot.vector.name]))
    rows = np.concatenate([table[ROW] for table in tables])
    vectors = np.concatenate([from_arrow(table[0]) for table in tables])
    del tables
    flat = faiss.IndexFlatIP(vectors.shape[1])
    flat.add(vectors.astype(np.float32))
    what = "Indexed search, k = 200, in a batch"
    bench.compare(what, ours, "FAISS IndexFlatIP", seconds(partial(flat.search, queries, K)), "ms")
    del flat
    for name in PEERS:
        curve = peer_curve(name, vectors, rows, queries, true)
        for their_recall, each, _ in curve:
            bench.point("recall", f"FAISS {name}", their_recall, 1000 / each)
        as_good = [each for each in curve if each[0] >= reached - 0.005] or [max(curve)]
        their_recall, theirs, setting = min(as_good, key=lambda each: each[1])
        bench.compare(what, ours, f"FAISS {setting} (recall {their_recall:.3f})", theirs, "ms")


def accuracy(bench, bank, where):
    test = bench.data / "cifar-100/test.parquet"
    exact, indexed = (bank.eval(test, exact=exact).accuracy for exact in (True, False))
    bench.figure(f"Accuracy {where}: exact, indexed", f"{exact:.2%}, {indexed:.2%}")


def later_classes(bench, scratch):
    table = pq.read_table(bench.real)
    names = sorted(set(table["label"].to_pylist()))
    first = pc.field("label").isin(names[: len(names) // 2])
    bank = raykb.Bank(scratch / "bank", engine="local")
    for number, chosen in enumerate((first, ~first)):
        pq.write_table(table.filter(chosen), file := scratch / f"{number}.parquet")
        bank.add(file, encoder="clip-vit-b32")
        if not number:
            bank.index()
    found, true = (bank.search(bench.queries(2000), K, exact=exact).rows for exact in (False, True))
    where = "on CIFAR-100 with half the classes added after index"
    bench.figure(f"Recall {where}", f"{recall(found, true):.3f}")
    accuracy(bench, bank, where)


def measure(bench):
    with tempfile.TemporaryDirectory() as scratch:
        later_classes(bench, Path(scratch))
    bank, start = bench.large_bank(), time.perf_counter()
    done = bank.index()
    bench.figure(
        "index on 1.28 million",
        f"{time.perf_counter() - start:.0f} s; {done.lists} lists and {done.candidates} candidates",
    )
    accuracy(bench, bank, "on 1.28 million")
    speed(bench, Snapshot.open(bank.address))
