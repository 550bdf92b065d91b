"""A bank as a Parquet file, which `add` reads back."""

import pyarrow as pa
import pyarrow.parquet as pq

from raykb import storage
from raykb.bank.snapshot import Snapshot, shown
from raykb.encoders.fingerprint import FINGERPRINT_KEY
from raykb.errors import RaykbError


def export(snapshot: Snapshot, address: str) -> int:
    if storage.suffix(address) != ".parquet":
        raise RaykbError(f"export writes Parquet, so {address} should end in .parquet.")
    texts = [(name, pa.string()) for name in ("id", "uri", "label", "meta")]
    schema = pa.schema(
        [*texts, ("vector", snapshot.vector.type)],
        metadata={FINGERPRINT_KEY: snapshot.fingerprint.to_json()},
    )
    count = 0
    with storage.replacing(address) as path, pq.ParquetWriter(path, schema) as writer:
        for table in snapshot.scan(["id", "label", "locations", snapshot.vector.name]):
            uris, metas = shown(table)
            columns = [table["id"], uris, table["label"], metas, table[snapshot.vector.name]]
            writer.write_table(pa.table(columns, schema=schema), row_group_size=8192)
            count += len(table)
    return count
