"""Whatever a request says either takes effect or is refused."""

import json
import re

import pytest

from raykb import ids
from tests.makers import picture
from tests.serving.requests import parts

RED, NEW, OTHER = picture("red", 0), picture("blue", 90), picture("green", 91)
SAMPLE = f"/v1/samples/{ids.of(RED)}"
VECTORS = {"vectors": [[1] * 32]}
DECISION = {"id": ids.of(RED), "decision": "remove"}


def as_json(text):
    return {"content": text, "headers": {"Content-Type": "application/json"}}


def upload(**fields):
    return {"files": parts(NEW), "data": {"label": "blue"} | fields}


def test_every_route_refuses_a_parameter_that_it_does_not_know(client, served):
    before, paths = served.info(), client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(routes) >= 19
    for method, path in routes:
        response = client.request(method, re.sub("{.*?}", ids.of(RED), path) + "?dryrun=true")
        assert response.status_code == 400, (method, path)
        assert "no parameter 'dryrun'" in response.json()["error"]
    assert served.info() == before


@pytest.mark.parametrize(
    ("method", "path", "request_", "reason"),
    [
        ("POST", "/v1/search?k=3", {"json": VECTORS}, "no parameter 'k' here. Choose from: exact"),
        ("POST", "/v1/classify?k=3&k=5", {"json": VECTORS}, "'k' is given twice"),
        ("POST", "/v1/classify?k=3", {"json": VECTORS | {"k": 5}}, "disagree on k"),
        ("POST", "/v1/search?exact=false", {"json": VECTORS | {"exact": True}}, "on exact"),
        ("POST", "/v1/classify", {"json": VECTORS | {"vote": "majority"}}, "no JSON key 'vote'"),
        ("POST", "/v1/search", as_json('{"\\ud800": 1}'), "no JSON key"),
        ("POST", "/v1/classify", {"files": parts(RED), "data": {"k": "3"}}, "no form part 'k'"),
        ("POST", "/v1/classify", {"files": {"image": RED, "image2": NEW}}, "part 'image2'"),
        ("POST", "/v1/samples?dry_run=true", upload(), "no parameter 'dry_run'"),
        ("POST", "/v1/samples", upload(camera="7"), "no form part 'camera'"),
        ("POST", "/v1/samples", upload(meta="camera=7"), "meta: Invalid JSON"),
        ("POST", "/v1/samples", upload(meta='{"size": [1, 2]}'), "object of text values"),
        ("POST", "/v1/samples", upload(meta='{"a": "\\ud800"}'), "object of text values"),
        ("POST", "/v1/samples", upload(meta='{"a": "1", "a": "2"}'), "'a' is given twice"),
        ("POST", "/v1/samples", upload(meta=json.dumps({"a": "x" * 4000})), "limit of 4,000"),
        ("POST", "/v1/samples", upload(meta=["{}", "{}"]), "one for each"),
        ("PATCH", SAMPLE, {"json": {"label": "x", "dry_run": True}}, "no JSON key 'dry_run'"),
        ("PATCH", SAMPLE, as_json('{"label": "x", "label": "y"}'), "'label' is given twice"),
        ("PATCH", SAMPLE, {"content": '{"label": "x"}'}, "Content-Type: application/json"),
        ("POST", "/v1/classify", {"content": RED}, "images in a form: curl -F image="),
        ("DELETE", SAMPLE, {"json": {"dry_run": True}}, "takes no body"),
        ("POST", "/v1/history/1/restore", {"json": {"id": [ids.of(RED)]}}, "no JSON key 'id'"),
        ("POST", "/v1/review", {"json": {"decisions": [DECISION | {"to": "x"}]}}, "key 'to'"),
        ("PUT", "/v1/tags/a?dry_run=true", {"json": {"version": 1}}, "no parameter 'dry_run'"),
        ("POST", "/v1/purge", {"json": {"dry_run": True}}, "no JSON key 'dry_run'"),
    ],
)
def test_what_would_be_dropped_is_refused(client, served, method, path, request_, reason):
    before, response = served.info(), client.request(method, path, **request_)
    assert (response.status_code, served.info()) == (400, before)
    assert reason in response.json()["error"]


@pytest.mark.parametrize(("query", "body"), [("?k=3", {}), ("", {"k": 3}), ("?k=3", {"k": 3})])
def test_k_works_in_the_url_and_in_the_body(client, query, body):
    [answer] = client.post(f"/v1/classify{query}", json=VECTORS | body).json()["predictions"]
    assert len(answer["neighbors"]) == 3


@pytest.mark.parametrize("metas", [[{"camera": "猫"}], [{"camera": "7"}, {"shelf": "b"}]])
def test_meta_is_stored_with_an_upload_and_returned_with_a_query(client, metas):
    texts, expected = [json.dumps(meta) for meta in metas], [metas[0], metas[-1]]
    files = parts(NEW, OTHER)
    stored = client.post("/v1/samples", files=files, data={"label": "new", "meta": texts}).json()
    assert [client.get(f"/v1/samples/{id_}").json()["meta"] for id_ in stored["ids"]] == expected
    answers = client.post("/v1/classify", files=files, data={"meta": texts}).json()["predictions"]
    assert [answer["meta"] for answer in answers] == expected
    assert [answer["neighbors"][0]["meta"] for answer in answers] == expected
