"""Shards and encoders that are no longer needed give their memory back."""

import contextlib

import httpx
import psutil

from tests.cluster.traffic import replicas_on
from tests.makers import picture
from tests.processes import serving, wait_until
from tests.serving.requests import parts


def fleet_of(client):
    return replicas_on(client.server, "Shard") + replicas_on(client.server, "Encoder")


def answer_of(client):
    with contextlib.suppress(httpx.TransportError):
        response = client.post("/v1/classify", files=parts(picture("red", 0)))
        return response.is_success and response.json()["predictions"][0]


def test_the_old_fleet_stops_after_a_new_encoder_and_after_a_dead_router(filled, other_tiny):
    with serving(filled.address, "--shards", 2) as client:
        first = fleet_of(client)
        version = filled.reindex(encoder=other_tiny).version
        wait_until(lambda: client.get("/v1/bank").json()["version"] >= version, seconds=300)
        assert psutil.wait_procs(first, timeout=120)[1] == []
        second = fleet_of(client)
        assert (len(first), len(second), answer_of(client)["label"]) == (3, 3, "red")

        [router] = replicas_on(client.server, "Router")
        router.kill()
        assert psutil.wait_procs(second, timeout=300)[1] == []
        assert wait_until(lambda: answer_of(client), seconds=300)["label"] == "red"
        assert len(fleet_of(client)) == 3
