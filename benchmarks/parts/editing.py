"""How soon an edit shows in the answers of a served bank of 1.28 million, under steady queries."""

import itertools
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import raykb
from benchmarks.bench import seconds
from benchmarks.large_bank import write_like
from benchmarks.servers import ask, served
from raykb.bank import compaction
from raykb.bank.snapshot import Snapshot

EDITS = 2000


class Editor:
    def __init__(self, client, queries, files):
        self._client, self._queries, self._files = client, itertools.cycle(queries), iter(files)

    def _nearest(self, **request):
        [answer] = ask(self._client, "POST", "/v1/classify?evidence=200", **request)["predictions"]
        return {each["id"]: each["label"] for each in answer["neighbors"]}

    def round(self):
        """For a relabel, a removal and an upload, the seconds until an answer has shown it."""
        query = {"json": {"vectors": [next(self._queries).tolist()]}}
        first, second, *_ = self._nearest(**query)
        image = {"files": {"image": next(self._files).read_bytes()}}

        def relabel():
            ask(self._client, "PATCH", f"/v1/samples/{first}", json={"label": "mended"})
            assert self._nearest(**query)[first] == "mended"

        def remove():
            ask(self._client, "DELETE", f"/v1/samples/{second}")
            assert second not in self._nearest(**query)

        def upload():
            id_ = ask(self._client, "POST", "/v1/samples", data={"label": "new"}, **image)["id"]
            assert self._nearest(**image)[id_] == "new"

        return [seconds(edit) for edit in (relabel, remove, upload)]


def report(bench, when, rounds):
    worst = ", ".join(f"{max(times):.2f}" for times in zip(*rounds, strict=True))
    bench.figure(f"Slowest relabel, removal, upload of {len(rounds)} each, {when}", f"{worst} s")


def many_edits(bank, client):
    """One commit each, from outside the server, spread over all fragments."""
    first = ask(client, "GET", "/v1/samples?limit=1000")
    second = ask(client, "GET", f"/v1/samples?limit=1000&after={first['next']}")
    for number, sample in enumerate((first["samples"] + second["samples"])[:EDITS]):
        edited = bank.relabel(sample["id"], to="moved") if number % 2 else bank.remove(sample["id"])
    start = time.perf_counter()
    while ask(client, "GET", "/v1/bank")["version"] < edited.version:
        time.sleep(0.02)
    return time.perf_counter() - start


def during_a_compaction(bench, bank, editor, scratch):
    """Of seven new fragments into one of 56,000 rows, about the largest that happens."""
    for seed in range(1, 8):
        write_like(bench.real, file := scratch / f"{seed}.parquet", 8000, seed)
        bank.add(file, encoder="clip-vit-b32")  # Enough to start a calibration as well.
    editor.round()  # Returns once the server has loaded them.

    def compact():
        latest = Snapshot.open(bank.address)
        while group := [each for each in latest.fragments if each.physical_rows == 8000]:
            latest = compaction.rewrite(latest, group) or latest.latest()

    with ThreadPoolExecutor(1) as pool:
        merging, rounds = pool.submit(compact), []
        while not merging.done():
            rounds.append(editor.round())
        merging.result()
    return [*rounds, editor.round()]


def measure(bench):
    queries, files = bench.queries(200), sorted(bench.some_images("test", 480).glob("*/*"))
    with tempfile.TemporaryDirectory(dir=bench.work) as name:
        copy = shutil.copytree(bench.large_bank(indexed=True).address, Path(name, "bank"))
        bank, done = raykb.Bank(copy, engine="local"), threading.Event()
        with served(copy) as client, ThreadPoolExecutor(1) as pool:

            def keep_asking():
                body = {"vectors": [queries[0].tolist()]}
                waits = iter(lambda: done.wait(0.25), True)
                return [client.post("/v1/classify", json=body).status_code for _ in waits]

            ask(client, "POST", "/v1/classify", json={"vectors": [queries[0].tolist()]})
            editor, asking = Editor(client, queries, files), pool.submit(keep_asking)
            try:
                report(bench, "at first", [editor.round() for _ in range(8)])
                lag = many_edits(bank, client)
                bench.figure(
                    f"The last of {EDITS:,} edits from another process shows after", f"{lag:.2f} s"
                )
                report(bench, "after those", [editor.round() for _ in range(8)])
                report(
                    bench, "in a compaction", during_a_compaction(bench, bank, editor, Path(name))
                )
                page = seconds(lambda: ask(client, "GET", "/v1/samples?label=bee&after=8"), 5)
                bench.figure("A page of a class's samples", f"{1000 * page:.0f} ms")
            finally:
                done.set()
            statuses = asking.result()
            bench.figure(
                "Failed queries", f"{sum(s != 200 for s in statuses)} of {len(statuses):,}"
            )
