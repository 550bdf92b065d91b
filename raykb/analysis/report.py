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
from raykb.pipelines.classifier import Outcome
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
    """Is given every outcome, and shows the first ones, with mistakes before the rest."""

    def __init__(self, bank: Snapshot) -> None:
        self._bank = bank
        self._mistakes: list[Outcome] = []
        self._others: list[Outcome] = []
        self._count = 0
        self._scores: EvalResult | None = None
        self._plots: Plots = {}

    def take(self, outcome: Outcome) -> None:
        if outcome.is_repeat or outcome.lacks_kin:
            return
        answer, true_labels = outcome.answer, outcome.query.location.labels
        wrong = isinstance(answer, Answer) and bool(true_labels) and answer.label not in true_labels
        self._count += 1
        kept = self._mistakes if wrong else self._others
        if len(kept) < QUERIES:
            kept.append(outcome)

    def show(self, scores: EvalResult, plots: Plots) -> None:
        """Adds an evaluation's scores and plots to the top of the page."""
        self._scores, self._plots = scores, plots

    def render(self) -> str:
        outcomes = (self._mistakes + self._others)[:QUERIES]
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
    """Yields a report to fill, and writes it when the block ends without an error."""
    with storage.replacing(address) as path:
        report = Report(bank)
        yield report
        path.write_text(report.render(), encoding="utf-8")


def write_plots(address: str, title: str, text: str, plots: Plots) -> None:
    with storage.replacing(address) as path:
        page = TEMPLATES.get_template("plots.html").render(title=title, text=text, plots=plots)
        path.write_text(page, encoding="utf-8")


def _stored_pictures(bank: Snapshot, outcomes: list[Outcome]) -> dict[int, dict[str, Any] | None]:
    """The thumbnails of the neighbors that the page shows, by their row in the bank."""
    rows = {row for outcome in outcomes for row in outcome.rows[:_NEIGHBORS]}
    stored = bank.take(rows, ["thumbnail"]).to_pylist() if rows else []
    return {each[ROW]: _picture(bank, each["thumbnail"]) for each in stored}


def _picture(bank: Snapshot, thumbnail: bytes | None) -> dict[str, Any] | None:
    """A thumbnail for the template, with the box that the encoder saw if that is a crop."""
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
