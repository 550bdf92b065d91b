"""What a part of the benchmarks is given, and where it puts its figures."""

import os
import random
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import raykb
from benchmarks.large_bank import vectors_in, write_like

ROWS = 1_280_000  # As many as ImageNet has.


def seconds(action, repeats=1):
    """The median time of an action."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@dataclass
class Bench:
    data: Path
    images: Path | None
    device: str
    work: Path
    results: dict = field(default_factory=lambda: {"comparisons": [], "figures": [], "points": []})

    @staticmethod
    def environment(device):
        return os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})

    def compare(self, what, ours, peer, theirs, unit):
        """Both figures are times, so the peer's over ours is how many times as fast raykb is."""
        self._record("comparisons", what, ours, peer, theirs, unit)

    def figure(self, what, value):
        self._record("figures", what, value)

    def point(self, plot, series, x, y):
        self._record("points", plot, series, x, y)

    def _record(self, kind, *values):
        print(*values, file=sys.stderr, flush=True)
        self.results[kind].append(values)

    @property
    def real(self):
        return self.data / "cifar-100/train.parquet"

    def queries(self, count):
        """Real test vectors, of all classes."""
        vectors = vectors_in(self.data / "cifar-100/test.parquet")
        return vectors[:: len(vectors) // count][:count].copy()

    def large_bank(self, indexed=False):
        """Made once, and kept in the work folder."""
        bank = raykb.Bank(self.work / "large", engine="local")
        if not (self.work / "large").exists():
            write_like(self.real, file := self.work / "large.parquet", ROWS)
            bank.add(file, encoder="clip-vit-b32")
            file.unlink()
        if indexed and not bank.info()["index"]:
            bank.index()
        return bank

    def some_images(self, split, count):
        """Class folders of links to so many of the image files."""
        if not self.images:
            sys.exit("This part needs --images.")
        folder = self.work / f"{split}-{count}"
        if not folder.exists():
            files = sorted((self.images / split).resolve().glob("*/*.png"))
            for file in random.Random(0).sample(files, count):
                (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
                (folder / file.parent.name / file.name).symlink_to(file)
        return folder
