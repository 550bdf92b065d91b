"""Costly requests, sent to a server whose processes have a cap on their memory."""

import contextlib
import http.client
import json
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.traffic import replicas_on
from tests.makers import picture, random_vectors
from tests.processes import TOKEN, memory_of, reset_peak
from tests.serving.requests import blank, parts

MB = 10**6
JSON = {"Content-Type": "application/json"}
QUERY = {"vectors": [[1] * 32]}


@contextlib.contextmanager
def memory_cap(client, growth):
    """No process that handles a request may grow by more than this, even for a moment."""
    [router], [encoder] = (replicas_on(client.server, name) for name in ("Router", "Encoder"))
    processes = [router, encoder, *encoder.children()]
    before = {process: memory_of(process, "VmRSS") for process in processes}
    limits = {process: process.rlimit(resource.RLIMIT_DATA) for process in processes}
    for process in processes:
        reset_peak(process)
        # The kernel's limit also counts what is reserved and never used, such as threads' stacks.
        most = memory_of(process, "VmData") + growth + 400 * MB
        process.rlimit(resource.RLIMIT_DATA, (most, limits[process][1]))
    try:
        yield
        grown = [memory_of(process, "VmHWM") - before[process] for process in processes]
    finally:
        for process in filter(lambda process: process.is_running(), processes):
            process.rlimit(resource.RLIMIT_DATA, limits[process])
    assert max(grown) < growth
    assert client.post("/v1/classify", files=parts(picture())).status_code == 200


@contextlib.contextmanager
def stalled_uploads(client, count, stated_bytes, sent_bytes):
    """Connections that have each sent the start of an image, and send no more."""
    start = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": "multipart/form-data; boundary=b",
        "Content-Length": str(stated_bytes),
    }
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
            stack.callback(connection.close)
            connection.request("POST", "/v1/classify", start + bytes(sent_bytes), headers)
        yield


@pytest.mark.parametrize(
    ("count", "stated_bytes", "sent_bytes"), [(200, MB, 100), (50, 200 * MB, 20 * MB)]
)
def test_stalled_uploads_keep_nobody_else_out(client, count, stated_bytes, sent_bytes):
    photo = picture(size=(1000, 1000))
    with memory_cap(client, 700 * MB), stalled_uploads(client, count, stated_bytes, sent_bytes):
        for _ in range(5):
            assert client.post("/v1/classify", files=parts(photo)).status_code == 200
            assert client.post("/v1/search", json=QUERY).status_code == 200
        assert client.get("/readyz").status_code == 200


def test_a_small_file_of_a_huge_picture_is_refused_from_its_header(client):
    bomb = blank(240, "PNG", "1", transparency=0)
    assert len(bomb) < 300_000
    with memory_cap(client, 100 * MB):
        answers = client.post("/v1/classify", files=parts(picture(), *[bomb] * 50)).json()
        upload = client.post("/v1/samples", files=parts(bomb), data={"label": "x"})
    errors = [answer.get("error") for answer in answers["predictions"]]
    assert errors == [None] + ["over the limit of 65 megapixels"] * 50
    assert (upload.status_code, upload.json()["error"]) == (400, f"0.png: {errors[1]}")


def test_the_photos_of_phones_and_cameras_are_answered_many_at_once(client):
    photos = [blank(108, "JPEG"), blank(61, "JPEG", progressive=True), blank(48, "PNG", "RGBA")]

    def label_of(photo):
        return client.post("/v1/classify", files=parts(photo)).json()["predictions"][0]["label"]

    with memory_cap(client, 500 * MB), ThreadPoolExecutor(6) as pool:
        assert list(pool.map(label_of, photos * 2)) == ["red"] * 6


def repeated(opening, item, closing, size):
    return opening + ",".join([item] * (size // (len(item) + 1))) + closing


def many_keys(size):
    return json.dumps({f"{number:07}": 0 for number in range(size // 14)})


WRONG_JSON = {
    "words for numbers": lambda size: repeated('{"vectors": [[', '"a"', "]]}", size),
    "numbers for lists": lambda size: repeated('{"vectors": [', "100", "]}", size),
    "nulls": lambda size: repeated('{"vectors": [[', "null", "]]}", size),
    "empty lists": lambda size: repeated('{"vectors": [', "[]", "]}", size),
    "empty decisions": lambda size: repeated('{"decisions": [', "{}", "]}", size),
    "unknown keys": many_keys,
    "nesting": lambda size: "[" * size,
}


@pytest.mark.parametrize("kind", WRONG_JSON)
def test_wrong_json_is_refused_in_little_memory_many_at_once(client, kind):
    def refusal(request):
        path, size = request
        response = client.post(path, content=bodies[size], headers=JSON)
        return response.status_code in (400, 413) and len(response.json()["error"]) < 300

    bodies = {size: WRONG_JSON[kind](size) for size in (MB - 100, 4 * MB)}
    requests = [(f"/v1/{path}", size) for path in ("search", "review") for size in bodies]
    with memory_cap(client, 200 * MB), ThreadPoolExecutor(12) as pool:
        assert all(pool.map(refusal, requests * 3))


def test_the_most_vectors_are_answered_and_one_more_is_refused(client):
    vectors = random_vectors(4097, 32).tolist()
    with memory_cap(client, 200 * MB):
        most, more = (
            client.post("/v1/search", json={"vectors": vectors[:count]}) for count in (4096, 4097)
        )
    assert len(most.json()["neighbors"]) == 4096
    assert (more.status_code, "4,096 vectors" in more.json()["error"]) == (413, True)


def test_a_route_without_a_token_takes_no_body(client):
    assert client.request("GET", "/readyz", content=b"x").status_code == 400
