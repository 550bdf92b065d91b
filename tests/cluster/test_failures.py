"""Nodes, replicas and S3 that fail under a job or a server."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import raykb
from raykb import ids
from raykb.bank.snapshot import Snapshot
from tests.cluster.traffic import replicas_on, traffic, upload
from tests.makers import class_folders, picture, random_vectors, samples, vector_file
from tests.processes import (
    READ_TOKEN,
    TOKEN,
    Started,
    client_for,
    result_of,
    run,
    serving,
    wait_until,
)


@pytest.fixture(scope="module")
def started():
    return []


@pytest.fixture
def nodes(cluster, started):
    """Two worker nodes, replacing those that an earlier test killed."""
    started[:] = [node for node in started if node.family()]
    started += [cluster.add_node() for _ in range(2 - len(started))]
    return started


@pytest.mark.slow
def test_add_outlasts_a_dead_node_and_ten_seconds_without_s3(cluster, nodes, s3, tmp_path, tiny):
    photos = class_folders(tmp_path / "photos", each=1000)
    source, bank = upload(s3, photos, "photos"), raykb.Bank("s3://raykb/outlasting")

    def stored():
        return snapshot.count() if (snapshot := Snapshot.find(bank.address)) else 0

    add = "add", bank.address, source, "--encoder", tiny, "--commit-every", 0.5, "--json"
    with Started(*add, **cluster.environment) as adding:
        wait_until(lambda: stored() > 300)
        nodes[0].kill()
        before = stored()
        assert wait_until(lambda: (now := stored()) > before + 300 and now) < 3000
        s3.stop()
        time.sleep(10)
        assert adding.poll() is None
        s3.start()
        assert json.load(adding.stdout)["encoded"] == 3000
    expected = sorted(ids.of(file.read_bytes()) for file in photos.glob("*/*"))
    assert sorted(sample.id for sample in samples(bank)) == expected
    assert all(len(sample.locations) == 1 for sample in samples(bank))


@pytest.fixture(scope="module")
def vectors(s3, tmp_path_factory):
    bank = raykb.Bank("s3://raykb/vectors", engine="local")
    file = vector_file(tmp_path_factory.mktemp("v") / "v.parquet", random_vectors(20_000, 64))
    bank.add(file, encoder="none")
    return bank


METRICS = (
    r'ray_raykb_requests_total\{.*route="/v1/search".*status="200".*\} [1-9]',
    r'ray_raykb_stage_seconds_count\{.*stage="search".*\} [1-9]',
    r"ray_raykb_bank_version\{.*\} 2",
    r'ray_raykb_shard_rows\{.*shard="1".*\} 10000',
)
QUERY = {"vectors": random_vectors(2, 64, seed=1).tolist(), "k": 20}


def neighbors_in(response):
    return [[each["id"] for each in row] for row in response.json()["neighbors"]]


def more_answers(responses, count=30):
    so_far = len(responses)
    wait_until(lambda: sum(each.is_success for each in responses[so_far:]) >= count)


def test_two_replicas_outlast_a_dead_replica_and_a_dead_node(cluster, nodes, vectors):
    options = "--shards", 2, "--replicas", 2
    with serving(vectors.address, *options, **cluster.environment) as client:
        for node in nodes:
            assert [len(replicas_on(node, f"shard-{n}")) for n in range(2)] == [1, 1]
        with traffic(lambda: client.post("/v1/search", json=QUERY), 6, pause=0.01) as responses:
            more_answers(responses)
            replicas_on(nodes[0], "shard-1")[0].kill()
            more_answers(responses, 100)
            nodes[0].kill()
            more_answers(responses, 100)

        def metrics_are_published():
            token = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
            url = f"http://127.0.0.2:{cluster.metrics_port}/metrics"
            text = httpx.get(url, headers=token, trust_env=False).text
            return all(re.search(pattern, text) for pattern in METRICS)

        wait_until(metrics_are_published, 40, pause=1)
    expected = vectors.search(**QUERY).ids.tolist()
    assert {response.status_code for response in responses} == {200}
    assert all(neighbors_in(response) == expected for response in responses)


def test_with_one_replica_requests_wait_until_it_is_back(cluster, nodes, vectors):
    with (
        serving(vectors.address, "--shards", 2, **cluster.environment) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        assert [len(replicas_on(node, "shard-")) for node in nodes] == [1, 1]
        [replica] = replicas_on(nodes[0], "shard-")
        replica.kill()
        killed = time.monotonic()
        asking = [pool.submit(client.post, "/v1/search", json=QUERY) for _ in range(3)]
        assert client.get("/readyz").status_code == 503
        assert client.get("/healthz").status_code == 200
        assert not any(request.done() for request in asking)
        wait_until(lambda: client.get("/readyz").is_success)
        # A request waits for 30 seconds. On a busy machine, a replica can take longer to start.
        came_late = time.monotonic() - killed > 25
        expected = vectors.search(**QUERY).ids.tolist()
        for response in (request.result() for request in asking):
            if came_late and response.status_code == 503:
                assert response.elapsed.total_seconds() >= 30
            else:
                assert (response.status_code, neighbors_in(response)) == (200, expected)
        assert neighbors_in(client.post("/v1/search", json=QUERY)) == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding a folder from one node needs root")
def test_a_path_that_a_node_cannot_see_is_refused(cluster, photos, tiny):
    hidden = "unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {photos} && exec "$@"', "-"
    node = cluster.add_node(within=hidden)
    done = run("add", "s3://raykb/unseen", photos, "--encoder", tiny, **cluster.environment)
    node.kill()
    assert done.returncode == 1
    assert f"can't see {photos}" in done.stderr


def test_no_credential_reaches_rays_logs(cluster, nodes, s3, photos, tiny):
    """The job and the server that use them run here. Earlier tests' logs are searched too."""
    bank, source = "s3://raykb/secrets", upload(s3, photos, "secret-photos")
    assert result_of("add", bank, source, "--encoder", tiny, **cluster.environment)["added"] == 12
    with serving(bank, **cluster.environment) as client:
        assert client.post("/v1/classify", files={"image": picture()}).status_code == 200
        assert client.post("/v1/classify", files={"image": b"junk"}).status_code == 400
        with client_for(client.base_url.port, READ_TOKEN) as reader:
            assert reader.post("/v1/audit").status_code == 403
    logs = b"".join(file.read_bytes() for file in cluster.log_files())
    for trace in (b"MapBatches", b"ShardServer", b"EncoderServer", b"Router"):
        assert trace in logs
    for secret in (s3.environment["AWS_SECRET_ACCESS_KEY"], TOKEN, READ_TOKEN):
        assert secret.encode() not in logs
