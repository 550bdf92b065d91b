"""The driver's peak memory when `raykb add` is repeated on Ray, on a small and a large folder.

The stored samples' files are empty, and their rows are written directly, since a repeated `add`
does not read unchanged files. Each folder also has some new images, and a copy of a stored one.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import raykb
from benchmarks.harness import RAYKB, run
from raykb import ids
from raykb.bank import commits, fragments, schema
from raykb.bank.snapshot import Snapshot
from raykb.batches import batched
from raykb.io import storage
from raykb.records import LOCATION, Location
from tests.makers import class_folders, tiny_model

SMALL, LARGE = 250_000, 2_000_000


def store_empty_files(address, folder, numbers):
    for some in batched(numbers, schema.FRAGMENT_ROWS):
        locations = []
        for number in some:
            file = folder / f"class-{number // 2000}" / f"image-{number}.jpg"
            if not number % 2000:
                file.parent.mkdir()
            file.touch()
            stamp = storage.find(str(file)).stamp
            locations.append(Location(str(folder), str(file), stamp, file.parent.name))
        names = pa.array([ids.of(each.uri.encode()) for each in locations])
        facts = schema.new_facts(names, pa.array(locations, LOCATION), np.zeros(len(some), bool))
        bank = Snapshot.open(address)
        contents = fragments.ContentColumns(
            np.ones((len(some), bank.fingerprint.dimension)),
            thumbnails=pa.nulls(len(some), pa.binary()),
            originals=pa.nulls(len(some), pa.large_binary()),
        )
        written = fragments.write(bank, facts, contents)
        commits.update(bank, commits.Command("fill"), new_fragments=written.fragments)


def peak_of_repeat(address, folder, rows):
    class_folders(folder, 10, first_seed=rows)
    shutil.copy(folder / "red/0000.png", folder / f"red/copy-{rows}.png")
    done = run(*RAYKB, "add", address, folder, "--engine", "ray", "--json")
    assert (done.result["added"], done.result["duplicates"]) == (30, 1)
    assert done.result["unchanged"] >= rows
    print(f"{rows:,} samples: {done.peak_bytes / 1e6:.0f} MB, {done.seconds:.0f} s", flush=True)
    return done.peak_bytes


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = class_folders(Path(scratch, "photos"))
        bank = raykb.Bank(Path(scratch, "bank"), engine="local")
        bank.add(folder, encoder=tiny_model(Path(scratch, "model")))
        store_empty_files(bank.address, folder, range(SMALL))
        small = peak_of_repeat(bank.address, folder, SMALL)
        store_empty_files(bank.address, folder, range(SMALL, LARGE))
        large = peak_of_repeat(bank.address, folder, LARGE)
    print(f"{(large - small) / (LARGE - SMALL):.0f} bytes for each further sample")


if __name__ == "__main__":
    main()
