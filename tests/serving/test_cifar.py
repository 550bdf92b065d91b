import pyarrow.parquet as pq
import pytest

from raykb.vectors import from_arrow
from tests.processes import serving


@pytest.mark.parametrize("shards", [1, 4])
def test_cifar_100_through_http(cifar, cifar_answers, data, shards):
    vectors = from_arrow(pq.read_table(data / "cifar-100/test.parquet")["vector"])
    answers = []
    with serving(cifar.address, "--shards", shards) as client:
        some = vectors[::50]
        default = client.post("/v1/classify", json={"vectors": some.tolist()}).json()["predictions"]
        for start in range(0, len(vectors), 1000):
            body = {"vectors": vectors[start : start + 1000].tolist()}
            answers += client.post("/v1/classify?vote=majority", json=body).json()["predictions"]
    for got, expected in zip(default, cifar.classify(some), strict=True):
        assert (got["label"], got["unknown"]) == (expected.label, expected.unknown)
        assert got["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    assert [
        (each["label"], [n["id"] for n in each["neighbors"]]) for each in answers
    ] == cifar_answers
