"""Serves 1.28 million vectors from S3 on a local cluster, and measures who holds what."""

import argparse
import os
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyarrow import fs

from benchmarks import harness
from benchmarks.large_bank import write_like
from cluster.local import S3, Cluster
from raykb.vectors import from_arrow
from tests.cluster.traffic import replicas_on
from tests.processes import run, serving

BANK, ROWS = "s3://raykb/large", 1_280_000


def megabytes(processes):
    """Resident memory, without mapped files such as libraries."""
    return [round((use.rss - use.shared) / 1e6) for use in (p.memory_info() for p in processes)]


def serve_and_measure(cluster, nodes, queries, *options):
    with serving(BANK, *options, **cluster.environment) as client:
        found = client.post("/v1/search", json={"vectors": queries}).json()["neighbors"]
        shards = client.get("/v1/bank").json()["shards"]
        print(f"{len(shards)} shards:")
        for key in ("bytes_read", "bytes_held"):
            print(f"  {key}, MB:", [round(shard[key] / 1e6) for shard in shards])
        print(
            "  shard processes by node, MB:", [megabytes(replicas_on(n, "shard-")) for n in nodes]
        )
        [driver] = (each for each in client.server.family() if each.pid == client.server.pid)
        print("  router and driver, MB:", megabytes([*replicas_on(cluster.head, "Router"), driver]))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path, help="a folder with train.parquet and test.parquet")
    folder = parser.parse_args().vectors
    queries = from_arrow(pq.read_table(folder / "test.parquet")["vector"])[::100].tolist()
    with tempfile.TemporaryDirectory() as scratch:
        s3 = S3(Path(scratch))
        with Cluster(Path(scratch), s3.environment) as cluster:
            cluster.callback(s3.stop)
            s3.start()
            os.environ.update(s3.environment)
            write_like(folder / "train.parquet", file := f"{scratch}/large.parquet", ROWS)
            harness.run(*harness.RAYKB, "add", BANK, file, "--encoder", "none")
            stored = s3.files.get_file_info(fs.FileSelector("raykb/large", recursive=True))
            print(f"{ROWS:,} rows take {sum(each.size or 0 for each in stored) / 1e6:.0f} MB on S3")

            cluster.head = cluster.start_head()
            nodes = [cluster.add_node(gigabytes=1.5) for _ in range(2)]
            refused = run("serve", BANK, **cluster.environment)
            assert refused.returncode == 1
            print("Two nodes of 1.5 GB:", refused.stderr.strip())
            nodes.append(cluster.add_node(gigabytes=1.5))
            expected = serve_and_measure(cluster, nodes, queries)
            nodes.append(cluster.add_node(gigabytes=3.6))
            for count in (1, 2, 4):
                assert serve_and_measure(cluster, nodes, queries, "--shards", count) == expected
            print("The answers were equal.")


if __name__ == "__main__":
    main()
