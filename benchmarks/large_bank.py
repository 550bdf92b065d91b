"""A large bank's worth of vectors that are as hard to search as real ones."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from raykb.vectors import from_arrow, to_arrow


def vectors_in(file):
    return from_arrow(pq.read_table(file, columns=["vector"])["vector"]).astype(np.float32)


def drawn_like(real, rows, seed=0):
    """For each class in the Parquet file, draws from a Gaussian with its mean and covariance."""
    labels, vectors = pq.read_table(real, columns=["label"])["label"].to_numpy(), vectors_in(real)
    names, generator = np.unique(labels), torch.Generator().manual_seed(seed)
    for name in names:
        members = torch.from_numpy(vectors[labels == name])
        spread = (members - members.mean(dim=0)) / (len(members) - 1) ** 0.5
        mix = torch.randn(rows // len(names), len(members), generator=generator)
        yield name, torch.nn.functional.normalize(members.mean(dim=0) + mix @ spread).half().numpy()


def write_like(real, path, rows, seed=0):
    kind = pq.read_schema(real).field("vector").type
    schema = pa.schema({"path": pa.string(), "label": pa.string(), "vector": kind})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for name, drawn in drawn_like(real, rows, seed):
            paths = [f"drawn-{seed}/{name}/{number:08}.jpg" for number in range(len(drawn))]
            writer.write_table(
                pa.table([paths, [name] * len(drawn), to_arrow(drawn)], schema=schema)
            )
