"""One self-contained HTML page that shows queries beside the samples behind their answers."""

import base64
import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import jinja2
from PIL import Image

from raykb.analysis.evaluation import EvalResult
from raykb.analysis.plots import Plots
from raykb.bank.snapshot import ROW, Snapshot
from raykb.io import storage
from raykb.pipelines.answering import Outcome
from raykb.vote.answer import Answer

QUERIES = 200  # At about 50 kB a query, more would make a page that browsers struggle with.
_NEIGHBORS = 20

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raykb.analysis"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.filters["basename"] = os.path.basename
TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


class Report:
    """Takes every outcome, and shows the first ones: mistakes before the rest."""

    def __init__(self, bank: Snapshot) -> None:
        self._bank = bank
        self._kept: dict[bool, list[Outcome]] = {True: [], False: []}
        self._count = 0
        self._scores: EvalResult | None = None
        self._plots: Plots = {}

    def take(self, outcome: Outcome) -> None:
        if outcome.is_repeat or outcome.lacks_kin:
            return
        answer, truths = outcome.answer, outcome.query.location.labels
        wrong = isinstance(answer, Answer) and bool(truths) and answer.label not in truths
        self._count += 1
        if len(self._kept[wrong]) < QUERIES:
            self._kept[wrong].append(outcome)

    def show(self, scores: EvalResult, plots: Plots) -> None:
        self._scores, self._plots = scores, plots

    def render(self) -> str:
        outcomes = (self._kept[True] + self._kept[False])[:QUERIES]
        return TEMPLATES.get_template("report.html").render(
            bank=self._bank,
            count=self._count,
            scores=self._scores,
            plots=self._plots,
            outcomes=outcomes,
            pictures=_stored_pictures(self._bank, outcomes),
            queries=[_picture(self._bank, outcome.query.thumbnail) for outcome in outcomes],
            most_neighbors=_NEIGHBORS,
        )


@contextlib.contextmanager
def reporting(address: str, bank: Snapshot) -> Iterator[Report]:
    with storage.replacing(address) as path:
        yield (report := Report(bank))
        path.write_text(report.render(), encoding="utf-8")


def write_plots(address: str, title: str, text: str, plots: Plots) -> None:
    with storage.replacing(address) as path:
        page = TEMPLATES.get_template("plots.html").render(title=title, text=text, plots=plots)
        path.write_text(page, encoding="utf-8")


def _stored_pictures(bank: Snapshot, outcomes: list[Outcome]) -> dict[int, dict[str, Any] | None]:
    rows = {row for outcome in outcomes for row in outcome.rows[:_NEIGHBORS]}
    stored = bank.take(rows, ["thumbnail"]).to_pylist() if rows else []
    return {each[ROW]: _picture(bank, each["thumbnail"]) for each in stored}


def _picture(bank: Snapshot, thumbnail: bytes | None) -> dict[str, Any] | None:
    if not thumbnail:
        return None
    width, height = Image.open(io.BytesIO(thumbnail)).size
    left, top, right, bottom = bank.fingerprint.frame.box((width, height))
    cropped = (right - left) * (bottom - top) < 0.98 * width * height
    return {
        "data": thumbnail,
        "width": width,
        "height": height,
        "box": (left, top, right - left, bottom - top) if cropped else None,
    }
