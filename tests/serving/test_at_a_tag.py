"""A second server, on a copy of the CIFAR-100 bank, with four shards and `--at`."""

import shutil

import pyarrow.parquet as pq
import pytest

import raykb
from raykb.vectors import from_arrow
from tests.processes import serving, wait_until


@pytest.fixture(scope="module")
def tagged(cifar, tmp_path_factory):
    bank = raykb.Bank(shutil.copytree(cifar.address, tmp_path_factory.mktemp("copy") / "bank"))
    bank.tag("live")
    bank.remove(label="apple")
    return bank


@pytest.fixture(scope="module")
def client(tagged):
    with serving(tagged.address, "--shards", 4, "--at", "live") as client:
        yield client


def test_cifar_100_through_http_and_four_shards(client, cifar, cifar_answers, data):
    vectors = from_arrow(pq.read_table(data / "cifar-100/test.parquet")["vector"])[::5]
    answers, some = [], vectors[::10]
    default = client.post("/v1/classify", json={"vectors": some.tolist()}).json()["predictions"]
    for start in range(0, len(vectors), 1000):
        body = {"vectors": vectors[start : start + 1000].tolist()}
        answers += client.post("/v1/classify?vote=majority", json=body).json()["predictions"]
    for got, expected in zip(default, cifar.classify(some), strict=True):
        assert (got["label"], got["unknown"]) == (expected.label, expected.unknown)
        assert got["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    assert [
        (each["label"], [n["id"] for n in each["neighbors"]]) for each in answers
    ] == cifar_answers[::5]


def test_the_server_moves_only_with_its_tag(client, tagged):
    def shown():
        info = client.get("/v1/bank").json()
        return info["version"], info["samples"]

    assert shown() == (tagged.info(at="live")["version"], 50_000)
    refused = client.patch("/v1/samples?label=bee", json={"label": "wasp"})
    assert (refused.status_code, "stays at live" in refused.json()["error"]) == (409, True)
    latest = tagged.info()["version"]
    client.put("/v1/tags/live", json={"version": latest})
    assert shown() == (latest, 49_500)
    purged = tagged.purge(yes=True)
    wait_until(lambda: shown() == (purged.version, 49_500))
