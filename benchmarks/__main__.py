"""Runs the speed benchmarks, each beside its peer, and prints their table and plots.

A part that has results in the work folder is not run again, unless it is named.
"""

import argparse
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import showing
from benchmarks.bench import Bench

BARE = ["exact", "encoding"]  # These need neither Lance, Ray nor weights.
PARTS = [*BARE, "index", "patches", "images", "photos", "serving", "editing", "scale"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with cifar-100/ and clothing/")
    parser.add_argument("--images", type=Path, help="CIFAR-100's image files, in train/ and test/")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--work", type=Path, default=Path("raykb-work/benchmarks"))
    parser.add_argument("--only", nargs="*", choices=PARTS)
    parser.add_argument("--here", choices=PARTS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    results = given.work / given.device
    results.mkdir(parents=True, exist_ok=True)
    if given.here:
        bench = Bench(given.data, given.images, given.device, given.work)
        import_module(f"benchmarks.parts.{given.here}").measure(bench)
        (results / f"{given.here}.json").write_text(json.dumps(bench.results))
        return

    waiting = [part for part in PARTS if not (results / f"{part}.json").exists()]
    for part in waiting if given.only is None else given.only:
        # In a process of its own, so that none inherits another's memory or threads.
        command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--here", part]
        subprocess.run(command, env=Bench.environment(given.device), check=True)
    files = filter(Path.exists, (results / f"{part}.json" for part in PARTS))
    showing.show([json.loads(file.read_text()) for file in files], results)


main()
