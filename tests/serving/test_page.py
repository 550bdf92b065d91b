"""The web page, in Chromium."""

import base64

import pytest
from playwright.sync_api import expect

from raykb import ids
from tests.makers import class_folders, labels_by_name, picture, put
from tests.processes import READ_TOKEN, TOKEN

ODD = ["<script>alert(1)</script>", "=1+1", "it's", "007", "猫", "__proto__", "a&b=#c"]
YELLOW = 220, 220, 30
expect.set_options(timeout=20_000)


@pytest.fixture
def site(page, client):
    """The open page. It must raise no error and load nothing from elsewhere."""
    trouble = []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("request", lambda r: str(client.base_url) in r.url or trouble.append(r.url))
    page.goto(f"{client.base_url}/#token={TOKEN}")
    expect(page.locator("#summary")).to_contain_text("12 samples")
    yield page
    assert not trouble


def give(page, data, how):
    """Drops or pastes an image."""
    page.evaluate(
        """([encoded, how]) => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(encoded), (each) => each.charCodeAt(0));
            transfer.items.add(new File([bytes], "query.png", { type: "image/png" }));
            const options = { dataTransfer: transfer, clipboardData: transfer };
            dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, options));
        }""",
        [base64.b64encode(data).decode(), how],
    )


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_a_wrong_answer_is_traced_mended_and_undone(site, served, tmp_path):
    served.add(put(tmp_path / "blue/culprit.png", picture(YELLOW, 60)))
    expect(site.locator("#summary")).to_contain_text("13 samples")
    assert TOKEN not in site.url
    give(site, picture(YELLOW, 61), "drop")
    answer, culprit = site.locator(".answer h1"), site.locator(".sample").first
    expect(answer).to_have_text("blue")
    expect(culprit).to_contain_text("blueculprit.png")
    expect(culprit.locator("img")).to_be_visible()

    culprit.click()
    site.get_by_role("dialog").get_by_label("Label").fill("yellow")
    site.keyboard.press("Enter")
    expect(answer).to_have_text("yellow")
    assert labels_by_name(served)["blue/culprit.png"] == "yellow"

    button(site, "Undo").click()
    expect(answer).to_have_text("blue")
    culprit.click()
    button(site, "Remove from the bank").click()
    expect(site.locator(".result")).not_to_contain_text("culprit.png")
    assert "blue/culprit.png" not in labels_by_name(served)


def test_odd_labels_stay_text_in_answers_filters_and_history(site, served):
    colors = [
        YELLOW,
        (30, 220, 220),
        (220, 30, 220),
        (220, 120, 30),
        (30,) * 3,
        (120,) * 3,
        (220,) * 3,
    ]
    for color, label in zip(colors, ODD, strict=True):
        give(site, picture(color), "paste")
        site.get_by_label("New or existing class").fill(label)
        button(site, "Add").click()
        expect(site.locator(".answer h1")).to_have_text(label)
    assert served.info()["labels"].keys() >= set(ODD)

    site.get_by_role("link", name="Browse").click()
    for label in ODD:
        site.get_by_label("Find a class").fill(label)
        expect(site.locator(".classes button span")).to_have_text(["All samples", label])
        site.locator(".classes button").last.click()
        expect(site.locator(".sample b")).to_have_text([label])
    site.get_by_role("link", name="History").click()
    expect(site.locator("table")).to_contain_text(f"upload 1 sample to {ODD[0]}")


def test_browsing_renaming_and_restoring(site, served, tmp_path):
    served.add(class_folders(tmp_path, each=16, first_seed=100))
    site.get_by_role("link", name="Browse").click()
    expect(site.locator(".heading")).to_contain_text("1–48 of 60")
    button(site, "Next").click()
    expect(site.locator(".sample")).to_have_count(12)
    button(site, "red 20").click()
    button(site, "Rename").click()
    site.get_by_label("New name").fill("blue")
    site.keyboard.press("Enter")
    expect(site.locator(".heading")).to_contain_text("1–40 of 40")

    site.get_by_role("link", name="History").click()
    expect(site.locator("tr").nth(1)).to_contain_text("rename red to blue")
    button(site.locator("tr").nth(2), "Restore").click()
    expect(site.locator("#summary")).to_contain_text("3 classes")
    assert served.info()["labels"] == {"red": 20, "green": 20, "blue": 20}


def test_the_review_queue_is_worked_by_keyboard(site, served, tmp_path):
    served.add(class_folders(tmp_path, each=16, first_seed=100))
    for color, wrong in (("red", "green"), ("green", "blue"), ("blue", "red")):
        served.relabel(ids.of(picture(color, 0)), to=wrong)
    expect(site.locator("#summary")).to_contain_text(f"version {served.info()['version']}")
    site.get_by_role("link", name="Review").click()
    heading, suggested = site.locator(".review h2").first, site.locator(".suggested")

    def press(key, then):
        name = f"{suggested.text_content()}/0000.png" if key != "u" else None
        site.keyboard.press(key)
        expect(heading).to_have_text(then)
        return name

    expect(heading).to_have_text("3 labels to look at")
    expect(site.locator(".sample .bar")).to_have_count(6)
    before = labels_by_name(served)
    removed = press("r", "2 labels to look at")
    assert removed not in labels_by_name(served)
    press("u", "3 labels to look at")
    assert labels_by_name(served) == before
    assert press("a", "2 labels to look at") == removed
    kept, last = press("k", "1 label to look at"), press("r", "Review")
    after = labels_by_name(served)
    assert (after[removed], after[kept], last in after) == (
        removed.split("/")[0],
        before[kept],
        False,
    )

    button(site, "Audit again").click()
    expect(site.get_by_text("59 of 59 checked")).to_be_visible()
    expect(site.get_by_text("Nothing to review")).to_be_visible()


def test_without_a_token_it_asks_and_a_reader_sees_no_edits(page, client):
    page.goto(f"{client.base_url}/#browse")
    page.get_by_label("Token").fill(READ_TOKEN)
    page.keyboard.press("Enter")
    page.locator(".sample").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("Seen at")
    expect(button(page, "Relabel")).to_be_hidden()
    expect(page.locator("#summary")).to_contain_text("read only")
