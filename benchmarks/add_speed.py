"""Times `raykb add --engine ray` beside a plain open_clip loop, each from start to exit."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from benchmarks.harness import RAYKB, run
from raykb.images import SUFFIXES


def link_sample(folder, count, into):
    files = sorted(path for path in folder.resolve().glob("*/*") if path.suffix.lower() in SUFFIXES)
    for file in random.Random(0).sample(files, count):
        (into / file.parent.name).mkdir(parents=True, exist_ok=True)
        (into / file.parent.name / file.name).symlink_to(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders of images")
    parser.add_argument("--images", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        images = Path(scratch, "images")
        link_sample(arguments.folder, arguments.images, images)
        plain = run(sys.executable, "-m", "benchmarks.plain_loop", images, f"{scratch}/plain.pt")
        # An empty cache, so that the time includes converting the model, as on a first run.
        add = [*RAYKB, "add", f"{scratch}/bank", images, "--engine", "ray", "--json"]
        ours = run(*add, XDG_CACHE_HOME=f"{scratch}/cache", HF_HOME=HF_HOME)
    assert ours.result["encoded"] == arguments.images
    for name, each in (("plain open_clip loop", plain), ("raykb add --engine ray", ours)):
        print(f"{name:24}{each.seconds:7.1f} s{arguments.images / each.seconds:7.1f} images/s")
    print(f"raykb is {plain.seconds / ours.seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
