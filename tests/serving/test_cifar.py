import pyarrow.parquet as pq
import pytest

from raykb.vectors import from_arrow
from tests.processes import serving


def test_cifar_100_through_http_and_four_shards(cifar, cifar_answers, data):
    vectors = from_arrow(pq.read_table(data / "cifar-100/test.parquet")["vector"])[::5]
    answers = []
    with serving(cifar.address, "--shards", 4) as client:
        some = vectors[::10]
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
