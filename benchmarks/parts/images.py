"""`add` and `classify` on the same 5,000 image files, from start to exit, and int8's accuracy."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import raykb
from benchmarks.bench import seconds
from benchmarks.harness import RAYKB, run
from raykb import encoders
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.execution.local import LocalExecutor
from raykb.io import images
from raykb.pipelines.classify import ClassifyOptions
from raykb.vote.options import VoteOptions

COUNT = 5000


def added(folder, into, precision):
    encoders.load(encoders.describe("clip-vit-b32", precision=precision))  # Converts it, once.
    done = run(*RAYKB, "add", into, folder, "--precision", precision, "--json")
    assert done.result["encoded"] and not done.result["rejected"]
    return done.seconds


def plain_loop(folder, scratch):
    return run(sys.executable, "-m", "benchmarks.plain_loop", folder, scratch / "plain.pt").seconds


def accuracy(bench, scratch):
    gpu_made = raykb.Bank(scratch / "reference", engine="local")
    gpu_made.add(bench.real, encoder="clip-vit-b32", precision="fast")
    met, own = [], []
    for precision in ("float", "fast"):
        bank = raykb.Bank(scratch / precision, engine="local")
        bank.export(file := scratch / f"{precision}.parquet")
        met.append(f"{gpu_made.eval(file).accuracy:.2%}")
        own.append(f"{bank.eval().accuracy:.2%}")
    bench.figure("Accuracy against 50,000 float vectors: float, int8 queries", ", ".join(met))
    bench.figure("Leave-one-out accuracy of the 5,000: all float, all int8", ", ".join(own))


def stages(bench, folder, bank):
    snapshot, files = Snapshot.open(bank.address), sorted(folder.glob("*/*"))[::40]
    sharded = replace(LocalExecutor().sharded(snapshot, None), params=search_params(snapshot))
    voter, fingerprint = (
        ClassifyOptions(VoteOptions.of()).voter(snapshot, sharded),
        snapshot.fingerprint,
    )
    voter.calibrated()  # Is kept, as it would be after a bank's first query.
    queries = bench.queries(500)
    found = sharded.search(queries, voter.options.k)

    def decode():
        return np.stack([fingerprint.pixels(images.decode(file.read_bytes())) for file in files])

    pixels, times = decode(), {"Read and decode": seconds(decode) / len(files)}
    for precision in ("float", "fast"):
        encode = partial(encoders.load(replace(fingerprint, precision=precision)), pixels)
        times[f"Encode, {precision}"] = seconds(encode) / len(files)
    for name, action in (
        ("Search, exact", partial(replace(sharded, params=None).search, queries, voter.options.k)),
        ("Search, index", partial(sharded.search, queries, voter.options.k)),
        ("Vote", partial(voter.verdicts, queries, found)),
    ):
        times[name] = seconds(action) / len(queries)
    for name, time in times.items():
        bench.point("stages", "", name, 1000 * time)


def measure(bench):
    folder, bank = bench.some_images("test", COUNT), bench.large_bank(indexed=True)
    stages(bench, folder, bank)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plain = plain_loop(folder, scratch)
        times = {each: added(folder, scratch / each, each) for each in ("fast", "float")}
        for precision, time in times.items():
            what = f"add --precision {precision}, {COUNT:,} small images"
            bench.compare(what, time, "a plain open_clip loop", plain, "s")
        classify = run(*RAYKB, "classify", bank.address, folder, "--out", scratch / "out.parquet")
        assert pq.read_metadata(scratch / "out.parquet").num_rows == COUNT
        what = "classify them against 1.28 million"
        bench.compare(what, classify.seconds, "encoding alone, by add", times["float"], "s")
        accuracy(bench, scratch)
