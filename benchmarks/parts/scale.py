"""Ten million rows: added a million a command, indexed and served, with all processes' memory."""

import contextlib
import tempfile
import threading
from pathlib import Path

import psutil

from benchmarks.harness import RAYKB, run
from benchmarks.large_bank import write_like
from benchmarks.parts.serving import search_time
from benchmarks.servers import ask, served

MILLIONS = 10


@contextlib.contextmanager
def peak_memory(bench, what):
    """Of this process's descendants together, with shared pages counted once."""
    done, peaks = threading.Event(), [0]

    def watch():
        while not done.wait(2):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peaks.append(sum(process.memory_full_info().pss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    bench.figure(f"Ten million: peak memory {what}", f"{max(peaks) / 2**30:.1f} GiB")


def measure(bench):
    queries = bench.queries(200)
    with tempfile.TemporaryDirectory(dir=bench.work) as name:
        bank, times = Path(name, "bank"), []
        with peak_memory(bench, "while adding"):
            for seed in range(MILLIONS):
                write_like(bench.real, file := Path(name, f"{seed}.parquet"), 10**6, seed)
                times.append(run(*RAYKB, "add", bank, file, "--encoder", "clip-vit-b32").seconds)
                file.unlink()
        bench.compare("Adding the tenth million", times[-1], "adding the first", times[0], "s")
        with peak_memory(bench, "while indexing"):
            indexing = run(*RAYKB, "index", bank, "--json")
        bench.figure("Ten million: index", f"{indexing.seconds:.0f} s")
        with peak_memory(bench, "while serving"), served(bank, shards=1) as client:
            body = {"vectors": queries.tolist(), "k": 200}
            ask(client, "POST", "/v1/classify", json={"vectors": body["vectors"][:1]})
            bench.figure("Ten million: one /v1/search", f"{search_time(client, queries):.0f} ms")
            found, true = (
                [
                    {each["id"] for each in row}
                    for row in ask(client, "POST", path, json=body)["neighbors"]
                ]
                for path in ("/v1/search", "/v1/search?exact=true")
            )
            shared = sum(len(one & other) for one, other in zip(found, true, strict=True))
            bench.figure("Ten million: recall at k = 200", f"{shared / 200 / len(queries):.3f}")
            info = ask(client, "GET", "/v1/bank")
            held = sum(shard["bytes_held"] for shard in info["shards"])
            bench.point("memory", "raykb with its index", info["samples"], held / 1e9)
