"""Class names behind HTTP and on the page, with the default encoder."""

import pytest
from playwright.sync_api import expect

import raykb
from tests.makers import class_folders, picture, put
from tests.processes import READ_TOKEN, TOKEN, serving, wait_until
from tests.serving.requests import parts

YELLOW, PURPLE = (220, 220, 30), (140, 30, 200)


@pytest.fixture(scope="module")
def named_client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    raykb.Bank(folder / "bank", engine="local").add(class_folders(folder / "photos", each=2))
    with serving(folder / "bank") as client:
        yield client


def answer_to(client, data):
    return client.post("/v1/classify", files=parts(data)).json()["predictions"][0]


def test_a_description_shows_in_the_next_answer(named_client):
    path, body = "/v1/description?label=17", {"text": "yellow square"}
    reader = {"Authorization": f"Bearer {READ_TOKEN}"}
    assert named_client.put(path, json=body, headers=reader).status_code == 403
    assert named_client.put(path, json=body).json()["changed"] == 1
    assert named_client.get("/v1/bank").json()["descriptions"] == {"17": "yellow square"}
    assert answer_to(named_client, picture(YELLOW, 50))["label"] == "17"


def test_an_uploaded_class_gets_its_name_soon_after(named_client):
    named_client.post("/v1/samples", files=parts(picture(PURPLE)), data={"label": "purple"})
    query = picture(PURPLE, 50)
    wait_until(lambda: "purple" in answer_to(named_client, query)["name_scores"], seconds=60)


def test_the_page_shows_the_part_from_the_name(named_client, page, tmp_path):
    query = put(tmp_path / "query.png", picture("blue", 50))
    page.goto(f"{named_client.base_url}/#token={TOKEN}")
    page.locator("input[type=file]").set_input_files(query)
    part = answer_to(named_client, query.read_bytes())["name_scores"]["blue"]
    shown = f"{part:+.2f}".replace("-0.00", "0.00")
    expect(page.locator(".scores small").first).to_contain_text(f"(name {shown})", timeout=20_000)
