from raykb.analysis import plots
from tests.makers import picture, put

HOSTILE = '"><script>document.title="run"</script>'


def test_the_report_shows_evidence_as_text_and_loads_nothing(filled, tmp_path, page):
    wide = put(tmp_path / "wide/it's <b>.png", picture("blue", 50, size=(80, 40)))
    filled.add(wide, label=HOSTILE)
    [answer] = filled.classify(wide, k=3, vote="majority", report=tmp_path / "report.html")

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.title() != "run"
    assert page.locator(".neighbors .label").all_inner_texts() == [HOSTILE, "blue", "blue"]
    assert page.locator(".neighbors image").count() == 3
    text = page.locator(".neighbors").inner_text()
    assert "it's <b>.png" in text
    assert f"distance {answer.neighbors[1].distance:.3f}" in text
    frame = page.locator(".query rect")
    assert [float(frame.get_attribute(name)) for name in ("x", "width")] == [20, 40]


def test_an_evaluation_shows_its_mistakes_first(filled, photos, tmp_path, page):
    put(photos / "red/really-blue.png", picture("blue", 50))
    filled.eval(photos, k=3, report=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert "should be red" in page.locator("article").first.inner_text()


def test_a_short_log_axis_has_ticks_enough_to_read():
    [svg] = plots.lines("Title", "samples", {"ridge": {15: 0.4, 480: 0.9}}).values()
    assert all(f">{tick}<".encode() in svg for tick in (20, 100, 200))
