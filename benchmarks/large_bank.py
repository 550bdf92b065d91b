"""A large bank's worth of vectors that are as hard to search as real ones."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raykb.vectors import for_storage, from_arrow, to_arrow


def write_like(real, path, rows, seed=0):
    """Draws from a Gaussian with each class's mean and covariance in the Parquet file `real`."""
    table = pq.read_table(real)
    labels, vectors = table["label"].to_numpy(), from_arrow(table["vector"]).astype(np.float32)
    names, generator = np.unique(labels), np.random.default_rng(seed)
    schema = pa.schema({"path": pa.string(), "label": pa.string(), "vector": table["vector"].type})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for name in names:
            members, count = vectors[labels == name], rows // len(names)
            spread = (members - members.mean(axis=0)) / np.sqrt(len(members) - 1)
            mix = generator.standard_normal((count, len(members)), np.float32)
            drawn = to_arrow(for_storage(members.mean(axis=0) + mix @ spread))
            paths = [f"drawn-{seed}/{name}/{number:08}.jpg" for number in range(count)]
            writer.write_table(pa.table([paths, [name] * count, drawn], schema=schema))
