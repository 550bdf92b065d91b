"""`serve` with two shards on 1.28 million rows: images a second, and the time of one search."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.bench import seconds
from benchmarks.servers import ask, served, started

IMAGES, CLIENTS = 480, 24


def search_time(client, queries):
    bodies = itertools.cycle({"vectors": [query.tolist()], "k": 10} for query in queries)
    times = [seconds(lambda: ask(client, "POST", "/v1/search", json=next(bodies))) for _ in queries]
    return 1000 * median(times[50:])


def measure(bench):
    bank, queries = bench.large_bank(indexed=True), bench.queries(400)
    files = sorted(bench.some_images("test", IMAGES).glob("*/*"))
    with started(sys.executable, "-m", "benchmarks.empty_fan_out") as client:
        empty = search_time(client, queries)
    bank.classify(files[:8])  # Loads the bank and the encoder, as a server has.
    batch = seconds(partial(bank.classify, files[::2]))
    with served(bank.address) as client:

        def classify(file):
            return ask(client, "POST", "/v1/classify", files={"image": file.read_bytes()})

        classify(files[0])  # Waits for the calibration.
        ours = search_time(client, queries)
        with ThreadPoolExecutor(CLIENTS) as pool:
            serving = seconds(lambda: list(pool.map(classify, files)))
    # Half before and half after, as a shared machine's speed drifts.
    batch += seconds(partial(bank.classify, files[1::2]))
    bench.compare("One /v1/search, median", ours, "an empty Serve fan-out", empty, "ms")
    what = f"serve, {IMAGES} images from {CLIENTS} clients, one a request"
    bench.compare(what, serving, "batch classify, loaded", batch, "s")
