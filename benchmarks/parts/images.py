"""`add` and `classify` on the same small image files, from start to exit."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks.bench import seconds
from benchmarks.harness import RAYKB, run
from raykb import encoders
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.execution.local import LocalExecutor
from raykb.io import images
from raykb.pipelines.classify import ClassifyOptions
from raykb.vote.options import VoteOptions

COUNT = 2000  # The fewest for which a job starts Ray.


def added(folder, into, encoder):
    encoders.prepare(encoder)  # Converts it, once.
    done = run(*RAYKB, "add", into, folder, "--encoder", encoder, "--json")
    assert done.result["encoded"] and not done.result["rejected"]
    return done.seconds


def beside_plain_loops(bench, what, folder, encoder=encoders.DEFAULT):
    """Times `add`, and the plain loop in each precision that suits this machine."""
    has_bfloat16 = bench.device == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    with tempfile.TemporaryDirectory() as scratch:
        time = added(folder, Path(scratch, "bank"), encoder)
        plain = sys.executable, "-m", "benchmarks.plain_loop", folder, Path(scratch, "vectors.pt")
        for kind in ("float32", "bfloat16")[: 1 + has_bfloat16]:
            theirs = run(*plain, encoder, kind).seconds
            bench.compare(what, time, f"a plain loop in {kind}", theirs, "s")


def stages(bench, folder, bank):
    snapshot, files = Snapshot.open(bank.address), sorted(folder.glob("*/*"))[::20]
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
        encode()  # Loads the model.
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
    beside_plain_loops(bench, f"add, {COUNT:,} small images", folder)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # The large bank is of CLIP's vectors.
        adding = added(folder, scratch / "clip", "clip-vit-b32")
        classify = run(*RAYKB, "classify", bank.address, folder, "--out", scratch / "out.parquet")
        assert pq.read_metadata(scratch / "out.parquet").num_rows == COUNT
        what = "classify them against 1.28 million"
        bench.compare(what, classify.seconds, "encoding alone, by add", adding, "s")
