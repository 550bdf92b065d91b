import asyncio
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.makers import clusters, picture, put, random_vectors, vector_file
from tests.processes import READ_TOKEN, TOKEN, client_for, run, wait_until
from tests.serving.requests import parts


def test_images_get_the_answers_of_the_python_api(client, served):
    files = picture("red", 50), b"junk", picture("blue", 51)
    red, junk, blue = client.post("/v1/classify?k=3", files=parts(*files)).json()["predictions"]
    assert junk == {"uri": "1.png", "error": "not an image in a format that raykb reads"}
    for got, expected in zip((red, blue), served.classify(files[::2], k=3), strict=True):
        assert (got["label"], got["version"]) == (expected.label, expected.version)
        assert [n["id"] for n in got["neighbors"]] == [n.id for n in expected.neighbors]


def test_requests_batched_together_each_get_their_own_answer(client, served):
    vectors = random_vectors(60, 32)
    expected = served.search(vectors, k=12)

    def ask(number):
        body = {"vectors": vectors[number : number + 1 + number % 3].tolist(), "k": 1 + number % 12}
        return body, client.post("/v1/search", json=body).json()["neighbors"]

    with ThreadPoolExecutor(20) as pool:
        for number, (body, rows) in enumerate(pool.map(ask, range(58))):
            wanted = expected.ids[number : number + len(body["vectors"]), : body["k"]]
            assert [[each["id"] for each in row] for row in rows] == wanted.tolist()


@pytest.mark.parametrize(
    ("path", "request_", "reason"),
    [
        ("search", {"json": {"vectors": [[1, 2]]}}, "length 2"),
        ("search", {"content": '{"vectors": [[NaN' + ", 1" * 31 + "]]}"}, "NaN"),
        ("search", {"json": {"vectors": [[1] * 32], "k": 1001}}, "limit of 1000"),
        ("search", {"json": {"vectors": [[1] * 32] * 257, "k": 1000}}, "over the limit"),
        ("search", {"json": {"vectors": []}}, "vectors"),
        ("search", {"content": "{"}, "Invalid JSON"),
        ("classify?k=ten", {"files": parts(picture())}, "query.k"),
        ("classify?vote=loudest", {"files": parts(picture())}, "no vote"),
        (
            "classify?vote=zero-shot",
            {"files": parts(picture())},
            "needs an encoder that reads text",
        ),
        ("classify", {"files": parts(b"junk")}, "not an image"),
        ("classify", {"files": parts(*[b"x"] * 257)}, "256"),
        ("classify", {"files": {"image": (None, "/etc/hostname")}}, "file part"),
    ],
)
def test_bad_input_gets_a_4xx_with_its_reason(client, path, request_, reason):
    response = client.post(f"/v1/{path}", **request_)
    assert response.is_client_error
    assert reason in response.json()["error"]


def test_an_oversized_request_is_refused_before_its_body(client):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": "200000001"}
    connection.request("POST", "/v1/classify", headers=headers)
    assert connection.getresponse().status == 413


@pytest.mark.parametrize(("token", "status"), [(None, 401), ("wrong", 401), (READ_TOKEN, 200)])
def test_the_api_needs_a_token_and_health_does_not(client, token, status):
    with client_for(client.base_url.port, token) as other:
        assert other.get("/v1/bank").status_code == status
        assert other.post("/v1/search", json={"vectors": [[1] * 32]}).status_code == status
        assert [other.get(path).status_code for path in ("/readyz", "/healthz")] == [200, 200]


def test_it_listens_on_loopback_only(client):
    listeners = {
        connection.laddr.ip
        for process in client.server.family()
        for connection in process.net_connections()
        if connection.status == "LISTEN" and connection.laddr.port == client.base_url.port
    }
    assert listeners == {"127.0.0.1"}


def test_the_openapi_page_lists_the_routes_without_other_hosts(client, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{client.base_url}/docs")
    page.get_by_text("/v1/classify").wait_for()
    assert all(url.startswith((str(client.base_url), "data:")) for url in requests)


def test_the_server_follows_the_bank(client, served, tmp_path):
    new = picture("green", 77)
    version = served.add(put(tmp_path / "lime/new.png", new)).version
    wait_until(lambda: client.get("/v1/bank").json()["version"] == version)
    assert client.get("/v1/bank").json()["labels"] == served.info()["labels"]
    [answer] = client.post("/v1/classify?k=1", files=parts(new)).json()["predictions"]
    assert answer["label"] == "lime"


def test_confidence_follows_the_bank_as_it_grows(client, served, tmp_path, tiny):
    query = clusters(1, seed=1, dimension=32)[0][:1]

    def confidence():
        answers = client.post("/v1/classify", json={"vectors": query.tolist()}).json()
        return answers["predictions"][0]["confidence"]

    assert confidence() is None
    file = vector_file(tmp_path / "more.parquet", *clusters(20, dimension=32))
    version = served.add(file, encoder=tiny).version
    wait_until(lambda: client.get("/v1/bank").json()["calibrated_at"] == version)
    assert 0 < confidence() == pytest.approx(served.classify(query)[0].confidence)


def test_a_flood_gets_503s_and_the_server_recovers(client):
    heavy = {"vectors": random_vectors(256, 32).tolist(), "k": 12}

    async def flood():
        unlimited = httpx.Limits(max_connections=None)
        settings = {"headers": client.headers, "timeout": 120, "trust_env": False}
        async with httpx.AsyncClient(limits=unlimited, **settings) as many:
            url, body = f"{client.base_url}/v1/search", json.dumps(heavy)
            return await asyncio.gather(*(many.post(url, content=body) for _ in range(300)))

    responses = asyncio.run(flood())
    assert {response.status_code for response in responses} == {200, 503}
    assert all("overloaded" in each.json()["error"] for each in responses if each.is_error)
    assert client.post("/v1/search", json=heavy).status_code == 200


def test_a_busy_port_is_named(served):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = run("serve", served.address, "--port", port := busy.getsockname()[1])
    assert done.returncode == 1
    assert done.stderr.startswith(f"Can't listen on 127.0.0.1 port {port}: Address already in use")
