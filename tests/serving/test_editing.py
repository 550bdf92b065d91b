import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from raykb import ids
from raykb.bank.snapshot import Snapshot
from tests.cluster.traffic import traffic
from tests.makers import picture, samples
from tests.processes import READ_TOKEN, client_for, wait_until

RED = picture("red", 0)
SAMPLE = f"/v1/samples/{ids.of(RED)}"


def nearest(client, data=RED):
    [answer] = client.post("/v1/classify?k=1", files={"image": data}).json()["predictions"]
    return answer["neighbors"][0]


def upload(client, data, label, name="new.png"):
    return client.post("/v1/samples", files={"image": (name, data)}, data={"label": label})


def test_each_write_shows_in_the_very_next_query(client):
    relabelled = client.patch(SAMPLE, json={"label": "猫"}).json()
    assert (relabelled["changed"], nearest(client)["label"]) == (1, "猫")
    client.patch("/v1/samples", params={"label": "猫"}, json={"label": "it's"})
    assert nearest(client)["label"] == "it's"
    removed = client.delete(SAMPLE).json()
    assert nearest(client)["id"] != ids.of(RED)
    assert client.get(f"{SAMPLE}/thumbnail").status_code == 404
    client.post(f"/v1/history/{removed['previous']}/restore", json={"ids": [ids.of(RED)]})
    assert nearest(client)["label"] == "it's"
    client.post(f"/v1/history/{relabelled['previous']}/restore")
    assert nearest(client)["label"] == "red"
    assert upload(client, new := picture("blue", 80), "007", "../a.png").json()["id"] == ids.of(new)
    assert (nearest(client, new)["label"], nearest(client, new)["uri"]) == ("007", "upload:a.png")
    assert client.get("/v1/history?limit=1").json()["history"][0]["description"] == (
        "upload 1 sample to 007"
    )


def test_an_upload_keeps_its_bytes(client, served, server):
    upload(client, new := picture("blue", 80, size=(320, 200)), "blue")
    served.add(server.folder / "photos", prune=True)
    assert new in Snapshot.open(served.address).dataset.to_table()["original"].to_pylist()
    small = client.get(f"/v1/samples/{ids.of(new)}/thumbnail").content
    assert Image.open(io.BytesIO(small)).size == (160, 100)


def test_the_other_samples_vote_on_a_relabelled_one(client):
    client.patch(SAMPLE, json={"label": "blue"})
    answer = client.get(f"{SAMPLE}/vote").json()
    assert answer["label"] == "red"
    assert ids.of(RED) not in [each["id"] for each in answer["neighbors"]]


def test_pages_list_each_sample_once(client, served):
    def listed(**query):
        page = client.get("/v1/samples", params=query | {"limit": 3}).json()
        rest = listed(**query | {"after": page["next"]}) if page["next"] else []
        return [each["id"] for each in page["samples"]] + rest

    assert listed() == sorted(sample.id for sample in samples(served))
    assert listed(label="red") == sorted(s.id for s in samples(served) if s.label == "red")
    assert listed(label="red' OR '1'='1") == []


@pytest.mark.parametrize(
    ("method", "path", "request_", "status", "reason"),
    [
        ("PATCH", "/v1/samples/" + "f" * 32, {"json": {"label": "x"}}, 404, "f" * 32),
        ("DELETE", "/v1/samples/0000.png", {}, 404, "No sample has the id"),
        ("GET", "/v1/samples/" + "0" * 32, {}, 404, "No sample has the id"),
        ("PATCH", SAMPLE, {"json": {"label": " "}}, 400, "from 1 to 1,000 characters"),
        ("PATCH", SAMPLE, {"json": {"label": 7}}, 400, "valid string"),
        ("POST", "/v1/samples", {"files": {"image": RED}}, 400, "named label"),
        ("POST", "/v1/samples", {"files": {"image": b"x"}, "data": {"label": "x"}}, 400, "not an"),
        ("POST", "/v1/history/9999/restore", {}, 404, "does not exist"),
        ("POST", "/v1/history/1/restore", {"json": {"ids": []}}, 400, "at least 1"),
        ("POST", "/v1/purge", {"json": {}}, 400, "for good"),
        ("GET", "/v1/samples?limit=1001", {}, 400, "query.limit"),
    ],
)
def test_a_bad_edit_changes_nothing(client, served, method, path, request_, status, reason):
    before, response = served.info(), client.request(method, path, **request_)
    assert (response.status_code, served.info()) == (status, before)
    assert reason in response.json()["error"]


def test_the_read_token_may_view_but_not_edit(client):
    paths = client.get("/openapi.json").json()["paths"]
    with client_for(client.base_url.port, READ_TOKEN) as reader:
        allowed = {
            (method, path)
            for path, methods in paths.items()
            for method in methods
            if reader.request(method, path).status_code != 403
        }
        assert reader.get(f"{SAMPLE}/thumbnail").status_code == 200
        assert not reader.get("/v1/bank").json()["editable"]
    views = {("get", path) for path, methods in paths.items() if "get" in methods}
    assert allowed == views | {("post", "/v1/classify"), ("post", "/v1/search")}


def test_editors_over_http_and_beside_it_lose_no_edit(client, served):
    def edit(number, sample):
        if number % 2:
            return served.relabel(sample.id, to=f"class {number}")
        upload(client, picture("green", 200 + number), f"class {number}").raise_for_status()
        client.delete(f"/v1/samples/{sample.id}").raise_for_status()

    with traffic(lambda: nearest(client), 1) as answers, ThreadPoolExecutor(6) as pool:
        list(pool.map(edit, range(12), samples(served)))
    expected = {f"class {number}": 1 for number in range(12)}
    assert answers and served.info()["labels"] == expected
    wait_until(lambda: client.get("/v1/bank").json()["labels"] == expected, 5)


def test_answers_are_logged_with_their_version_and_neighbors(client, server):
    [answer] = client.post("/v1/classify", files={"image": RED}).json()["predictions"]
    logged = json.loads((server.folder / "log.jsonl").read_text().splitlines()[-1])
    assert logged.items() >= (answer | {"query_id": ids.of(RED), "vote": "ridge"}).items()


def test_it_carries_on_through_a_purge_and_an_upload_brings_a_sample_back(client, served, server):
    secret = picture("red", 81)
    upload(client, secret, "red")

    def ask():
        return nearest(client)["id"], client.get(f"{SAMPLE}/thumbnail").status_code

    with traffic(ask, 2, pause=0.01) as answers:
        client.delete(f"/v1/samples/{ids.of(secret)}")
        served.purge(yes=True)
        server.first = client.post("/v1/purge", json={"yes": True}).json()["version"]
        so_far = len(answers)
        wait_until(lambda: len(answers) > so_far + 5)
    assert set(answers) == {(ids.of(RED), 200)}
    assert upload(client, secret, "back").json()["changed"] == 1
    assert nearest(client, secret)["label"] == "back"
