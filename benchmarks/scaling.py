"""A simulation: how `add` and `classify` speed up with nodes whose GPU is a stand-in that sleeps.

Each node is a Ray node of its own on this machine, with one CPU and one pretended GPU.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster.local import Cluster
from tests.makers import class_folders, tiny_model
from tests.processes import run, wait_until

STAND_IN = Path(__file__).parent / "stand_in"


class StandIns:
    """Starts nodes that have the stand-in encoder, and reads what they have encoded."""

    def __init__(self, cluster, folder, seconds_an_image):
        self._cluster, self._log = cluster, folder / "encoded.jsonl"
        self._settings = (
            f"PYTHONPATH={STAND_IN}:{STAND_IN.parents[1]}",
            f"STAND_IN_LOG={self._log}",
            f"STAND_IN_SECONDS={seconds_an_image}",
        )
        self.forget()

    def add_node(self, gpus=1, cpus=1):
        return self._cluster.add_node(cpus, gpus=gpus, within=("env", *self._settings))

    def forget(self):
        self._log.write_text("")

    def batches(self):
        *whole_lines, _ = self._log.read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def images(self):
        return sum(batch["images"] for batch in self.batches())


def rate_between(batches, start, end):
    """Images a second. A batch that lies partly outside counts in part."""
    images = 0
    for batch in batches:
        overlap = max(0, min(end, batch["end"]) - max(start, batch["start"]))
        images += batch["images"] * overlap / (batch["end"] - batch["start"])
    return images / (end - start)


class Simulation:
    def __init__(self, cluster, folder, seconds_an_image):
        self._cluster, self._folder = cluster, folder
        self._encoder = tiny_model(folder / "encoder")
        self.stand_ins = StandIns(cluster, folder, seconds_an_image)
        self._banks = 0

    def _run(self, command, photos):
        """`add` makes a new bank, and `classify` asks the latest."""
        self._banks += command == "add"
        options = {
            "add": ("--encoder", self._encoder),
            "classify": ("--out", self._folder / f"answers-{self._banks}.parquet"),
        }
        bank = self._folder / f"bank-{self._banks}"
        done = run(
            command, bank, photos, *options[command], timeout=None, **self._cluster.environment
        )
        assert done.returncode == 0, done.stderr

    def seconds(self, command, photos, images):
        """Of the whole command, and from the first image that is encoded to the command's end."""
        self.stand_ins.forget()
        start = time.time()
        self._run(command, photos)
        end = time.time()
        assert self.stand_ins.images() == images
        first = min(batch["start"] for batch in self.stand_ins.batches())
        return end - start, end - first

    def rates_around_a_join(self, command, photos, images):
        """The encoders' rate before a node starts half-way, and from its first image on."""
        self.stand_ins.forget()
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(self._run, command, photos)
            wait_until(lambda: job.done() or self.stand_ins.images() >= images / 2, 400, pause=1)
            joined, old_nodes = time.time(), {batch["node"] for batch in self.stand_ins.batches()}
            self.stand_ins.add_node()
            job.result()
        batches = self.stand_ins.batches()
        first, last = min(b["start"] for b in batches), max(b["end"] for b in batches)
        working = min(batch["start"] for batch in batches if batch["node"] not in old_nodes)
        before, after = rate_between(batches, first, joined), rate_between(batches, working, last)
        return before, after, working - joined


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--milliseconds", type=float, default=100, help="to encode one image")
    arguments = parser.parse_args()
    commands = "add", "classify"
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch), {}) as cluster:
        folder, each = Path(scratch), arguments.images // 3
        photos = class_folders(folder / "photos", each), 3 * each
        fewer = class_folders(folder / "fewer", each // 2), 3 * (each // 2)
        cluster.start_head()
        simulation = Simulation(cluster, folder, arguments.milliseconds / 1000)

        simulation.stand_ins.add_node()
        alone = {}
        for command in commands:
            alone[command] = whole, working = simulation.seconds(command, *photos)
            print(f"{command}, 1 node: {whole:.1f} s, {working:.1f} s without start-up", flush=True)
        for nodes, command in enumerate(commands, 1):
            before, after, delay = simulation.rates_around_a_join(command, *fewer)
            print(
                f"{command}, node {nodes + 1} joins half-way and works {delay:.0f} s later: "
                f"{before:.1f} images a second before, {after:.1f} after",
                flush=True,
            )
        simulation.stand_ins.add_node()
        for command in commands:
            whole, working = simulation.seconds(command, *photos)
            print(
                f"{command}, 4 nodes: {whole:.1f} s ({alone[command][0] / whole:.2f} times as fast)"
                f", {working:.1f} s without start-up ({alone[command][1] / working:.2f} times)",
                flush=True,
            )


if __name__ == "__main__":
    main()
