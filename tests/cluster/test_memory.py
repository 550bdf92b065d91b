"""Serving a bank on nodes that declare little memory."""

import pytest

import raykb
from tests.cluster.traffic import replicas_on, traffic
from tests.makers import random_vectors, vector_file
from tests.processes import run, serving, wait_until


@pytest.mark.slow
def test_nodes_added_make_room_for_a_bank_and_for_its_growth(cluster, tmp_path):
    bank = raykb.Bank(tmp_path / "bank", engine="local")

    def grow(seed):
        file = vector_file(tmp_path / f"{seed}.parquet", random_vectors(64_000, 1400, seed))
        return bank.add(file, encoder="none").version  # 180 MB more, in one commit.

    first = grow(0)
    nodes = [cluster.add_node(gigabytes=0.92) for _ in range(2)]
    refused = run("serve", bank.address, **cluster.environment)
    assert refused.returncode == 1
    assert "0.18 GB does not fit" in refused.stderr
    assert "0.92, 0.92 GB free" in refused.stderr

    nodes.append(cluster.add_node(gigabytes=0.92))
    query = {"vectors": random_vectors(1, 1400, seed=9).tolist()}
    with (
        serving(bank.address, **cluster.environment) as client,
        traffic(lambda: client.post("/v1/search", json=query), 1, pause=0.2) as responses,
    ):
        assert [len(replicas_on(node, "shard-")) for node in nodes] == [1, 1, 1]
        second = grow(1)
        stuck = wait_until(lambda: (info := client.get("/v1/bank").json())["behind"] and info)
        assert (stuck["version"], stuck["behind"]["latest_version"]) == (first, second)
        assert "does not fit" in stuck["behind"]["reason"]

        cluster.add_node(gigabytes=4)
        moved = wait_until(lambda: not (info := client.get("/v1/bank").json())["behind"] and info)
        assert (moved["version"], moved["samples"], len(moved["shards"])) == (second, 128_000, 4)
        [found] = client.post("/v1/search", json=query).json()["neighbors"]
        assert [each["id"] for each in found] == bank.search(**query).ids[0].tolist()
        wait_until(lambda: not any(replicas_on(node, "shard-") for node in nodes))
    assert {response.status_code for response in responses} == {200}
