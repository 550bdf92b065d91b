"""The gate in front of a stand-in application, without Ray."""

import asyncio
import contextlib
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.testclient import TestClient

from raykb import limits
from raykb.serving.http import receiver
from raykb.serving.http.gate import Gate
from raykb.serving.http.strict import StrictRoute
from raykb.serving.load import Quota
from raykb.serving.settings import Tokens


def gate_before(app, most_requests=2):
    metrics = SimpleNamespace(
        count_request=lambda *_: None, timing=lambda _: contextlib.nullcontext()
    )
    return Gate(app, Tokens.of("secret"), metrics, Quota(most_requests))


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


def client_of(gate):
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(gate),
        base_url="http://127.0.0.1/v1",
        headers={"Authorization": "Bearer secret"},
    )


async def stalled(start):
    yield start
    await asyncio.Event().wait()


async def trickling():
    while True:
        yield b"x"
        await asyncio.sleep(0.01)


async def started(request):
    """A task for a request, once it has got as far as it can."""
    task = asyncio.create_task(request)
    for _ in range(20):
        await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("prefix", ["", "/shop"])
def test_the_token_is_needed_under_any_route_prefix(prefix):
    client = TestClient(gate_before(Response()), root_path=prefix)
    assert [client.get(prefix + path).status_code for path in ("/v1/bank", "/healthz")] == [
        401,
        200,
    ]


@pytest.mark.parametrize(
    ("limit", "body"), [("STALL_SECONDS", lambda: stalled(b"x")), ("BODY_SECONDS", trickling)]
)
def test_a_body_that_stalls_or_trickles_gets_408(monkeypatch, limit, body):
    monkeypatch.setattr(limits, limit, 0.1)
    response = asyncio.run(client_of(gate_before(echo)).post("/search", content=body()))
    assert (response.status_code, response.headers["Connection"]) == (408, "close")


def test_a_body_of_unstated_length_is_cut_off_at_the_limit():
    async def endless():
        while True:
            yield bytes(10**6)

    response = asyncio.run(client_of(gate_before(echo)).post("/search", content=endless()))
    assert (response.status_code, "limit of 32 MB" in response.text) == (413, True)


@pytest.mark.parametrize(
    ("method", "path", "kind", "megabytes"),
    [
        ("POST", "/classify", "multipart/form-data", 200),
        ("POST", "/samples", "multipart/form-data", 200),
        ("POST", "/classify", "application/json", 32),
        ("POST", "/search", "multipart/form-data", 32),
        ("POST", "/review", "application/json", 1),
        ("PATCH", "/samples", "multipart/form-data", 1),
    ],
)
def test_each_route_has_its_own_limit_before_the_body_is_read(method, path, kind, megabytes):
    def send(stated_bytes):
        headers = {"Content-Type": kind, "Content-Length": str(stated_bytes)}
        return asyncio.run(client_of(gate_before(echo)).request(method, path, headers=headers))

    assert send(megabytes * 10**6).status_code == 200
    refused = send(megabytes * 10**6 + 1)
    assert (refused.status_code, f"limit of {megabytes} MB" in refused.text) == (413, True)


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"ARRIVING_BODIES": 3}, "0123456789"),
        ({"HELD_BYTES": 30}, "smaller"),
        ({"HELD_BYTES": 30, "SLOW_SECONDS": 0}, "0123456789"),
    ],
)
def test_the_oldest_stalled_body_makes_room_for_a_new_one(monkeypatch, settings, sent):
    for name, value in settings.items():
        monkeypatch.setattr(receiver, name, value)

    async def scenario():
        client = client_of(gate_before(echo))
        oldest, *others = [
            await started(client.post("/search", content=stalled(bytes(10)))) for _ in range(3)
        ]
        for _ in range(5):  # Each gives its room back, so only the first drops a body.
            assert (await client.post("/search", content=sent)).text == sent
        assert (await oldest).status_code == 503
        assert not any(other.done() for other in others)

    asyncio.run(scenario())


def test_a_body_without_room_is_refused_and_those_under_way_go_on(monkeypatch):
    monkeypatch.setattr(receiver, "HELD_BYTES", 15)
    monkeypatch.setattr(receiver, "SLOW_SECONDS", 1000)

    async def scenario():
        client = client_of(gate_before(echo))
        first = await started(client.post("/search", content=stalled(bytes(10))))
        assert (await client.post("/search", content=bytes(10))).status_code == 503
        assert not first.done()

    asyncio.run(scenario())


def test_work_counts_until_it_ends_even_if_its_client_has_left():
    async def scenario():
        may_end = asyncio.Event()

        async def slow(scope, receive, send):
            await may_end.wait()
            await echo(scope, receive, send)

        client = client_of(gate_before(slow, most_requests=1))
        (await started(client.get("/bank"))).cancel()
        await started(asyncio.sleep(0))
        refused = await started(client.get("/bank"))
        may_end.set()
        await started(asyncio.sleep(0))
        assert ((await refused).status_code, (await client.get("/bank")).status_code) == (503, 200)

    asyncio.run(scenario())


def test_a_query_has_a_time_limit_and_an_edit_is_seen_through(monkeypatch):
    monkeypatch.setattr(limits, "WORK_SECONDS", 0.01)

    async def slow():
        await asyncio.sleep(0.2)

    app = FastAPI()
    app.router.route_class = StrictRoute
    for path in ("/v1/search", "/v1/purge"):
        app.post(path)(slow)
    statuses = [TestClient(app).post(path).status_code for path in ("/v1/search", "/v1/purge")]
    assert statuses == [504, 200]
