"""The peak memory of `raykb add`'s driver, on Ray, as the bank that it adds to grows."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import RAYKB, run
from raykb.vectors import for_storage, to_arrow
from tests.makers import class_folders

SMALL, LARGE = 250_000, 1_250_000
ENCODER = "clip-vit-b32"


def write_vectors(path, rows, step=50_000):
    generator = np.random.default_rng(0)
    tables = [
        pa.table(
            {
                "path": [f"class-{n % 1000}/image-{n}.jpg" for n in range(first, first + step)],
                "label": [f"class-{n % 1000}" for n in range(first, first + step)],
                "vector": to_arrow(for_storage(generator.standard_normal((step, 512), "f4"))),
            }
        )
        for first in range(0, rows, step)
    ]
    pq.write_table(pa.concat_tables(tables), path, row_group_size=rows, use_dictionary=False)


def add(bank, *sources, added, on_ray):
    """The driver's peak, in bytes. Only images start Ray: the driver reads vectors itself."""
    with tempfile.TemporaryDirectory(prefix="ray-") as ray_folder:
        options = "--encoder", ENCODER, "--engine", "ray", "--json"
        done = run(*RAYKB, "add", bank, *sources, *options, RAY_TMPDIR=ray_folder)
        assert Path(ray_folder, "ray/session_latest").exists() == on_ray
    assert done.result["added"] == added
    return done.peak_bytes


def peaks(rows):
    with tempfile.TemporaryDirectory() as scratch:
        bank, vectors = Path(scratch, "bank"), Path(scratch, "vectors.parquet")
        write_vectors(vectors, rows)
        first, second, third = (
            class_folders(Path(scratch, str(seed)), 10, first_seed=seed) for seed in (0, 10, 20)
        )
        # Making a bank loads its encoder in the driver, and that peak would hide all others.
        run(*RAYKB, "add", bank, first, "--encoder", ENCODER, "--engine", "local")
        return {
            "That many new vectors, without Ray": add(bank, vectors, added=rows, on_ray=False),
            "Then 30 new images, on Ray": add(bank, second, added=30, on_ray=True),
            "The vectors again and 30 new images, on Ray": add(
                bank, vectors, third, added=30, on_ray=True
            ),
        }


def main():
    small, large = peaks(SMALL), peaks(LARGE)
    print(f"{'':46}{SMALL:12,}{LARGE:12,}  Bytes a further sample")
    for name in small:
        each = (large[name] - small[name]) / (LARGE - SMALL)
        print(f"{name:46}{small[name] / 1e6:9.0f} MB{large[name] / 1e6:9.0f} MB{each:8.0f}")


if __name__ == "__main__":
    main()
