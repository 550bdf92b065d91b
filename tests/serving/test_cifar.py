import pyarrow.parquet as pq
import pytest

from raykb.vectors import from_arrow
from tests.processes import serving


@pytest.mark.parametrize("shards", [1, 4])
def test_cifar_100_through_http(cifar, cifar_answers, data, shards):
    vectors = from_arrow(pq.read_table(data / "cifar-100/test.parquet")["vector"])
    answers = []
    with serving(cifar.address, "--shards", shards) as client:
        for start in range(0, len(vectors), 1000):
            body = {"vectors": vectors[start : start + 1000].tolist()}
            answers += client.post("/v1/classify?vote=majority", json=body).json()["predictions"]
    assert [
        (each["label"], [n["id"] for n in each["neighbors"]]) for each in answers
    ] == cifar_answers
