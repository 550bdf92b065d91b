"""A bank as a Parquet file, which `add` reads back."""

import pyarrow as pa
import pyarrow.parquet as pq

from raykb.bank.snapshot import Snapshot, shown
from raykb.encoders.fingerprint import FINGERPRINT_KEY
from raykb.io import storage

_TEXTS = ("id", "uri", "label", "meta")


def is_export(schema: pa.Schema) -> bool:
    return schema.names == [*_TEXTS, "vector"] and FINGERPRINT_KEY in (schema.metadata or {})


def export(snapshot: Snapshot, address: str) -> int:
    texts = [(name, pa.string()) for name in _TEXTS]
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
