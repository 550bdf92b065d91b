"""The peak memory of `raykb add`'s driver as a file of vectors grows tenfold."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import RAYKB, run
from raykb.vectors import for_storage, to_arrow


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


def main():
    peaks = []
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_vectors(file := Path(scratch, "vectors.parquet"), rows)
            # Without an encoder, because loading one would hide the growth under its own peak.
            options = "--encoder", "none", "--engine", "ray", "--json"
            add = run(*RAYKB, "add", f"{scratch}/bank", file, *options)
        assert add.result["added"] == rows
        peaks.append(add.peak_bytes / 1e6)
        print(f"{rows:9,} rows{add.seconds:7.1f} s{peaks[-1]:7.0f} MB")
    print(f"The peak grew by {peaks[1] - peaks[0]:.0f} MB")


if __name__ == "__main__":
    main()
