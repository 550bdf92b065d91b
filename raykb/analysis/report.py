"""One self-contained HTML page that shows queries beside the samples behind their answers."""

import base64
import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
from PIL import Image

from raykb import images, storage
from raykb.bank.snapshot import ROW, Snapshot
from raykb.errors import RaykbError
from raykb.pipelines.stages import Outcome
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


@contextlib.contextmanager
def reporting(address: str, bank: Snapshot) -> Iterator[Callable[[Outcome], None]]:
    """Takes every outcome, and shows the first ones: mistakes before the rest."""
    if storage.suffix(address) not in (".html", ".htm"):
        raise RaykbError(f"A report is a web page, so {address} should end in .html.")
    kept: dict[bool, list[Outcome]] = {True: [], False: []}
    counts = {"queries": 0, "scored": 0, "wrong": 0}

    def take(outcome: Outcome) -> None:
        scored = isinstance(outcome.answer, Answer) and bool(outcome.truth)
        wrong = scored and getattr(outcome.answer, "label", None) != outcome.truth
        counts["queries"] += 1
        counts["scored"] += scored
        counts["wrong"] += wrong
        if len(kept[wrong]) < QUERIES:
            kept[wrong].append(outcome)

    with storage.replacing(address) as path:
        yield take
        outcomes = (kept[True] + kept[False])[:QUERIES]
        page = TEMPLATES.get_template("report.html").render(
            bank=bank,
            outcomes=outcomes,
            pictures=_stored_pictures(bank, outcomes),
            queries=[_picture(bank, outcome.thumbnail) for outcome in outcomes],
            most_neighbors=_NEIGHBORS,
            **{f"{name}_count": count for name, count in counts.items()},
        )
        path.write_text(page, encoding="utf-8")


def _stored_pictures(bank: Snapshot, outcomes: list[Outcome]) -> dict[int, dict[str, Any] | None]:
    rows = {row for outcome in outcomes for row in outcome.rows[:_NEIGHBORS]}
    stored = bank.take(rows, ["thumbnail"]).to_pylist() if rows else []
    return {each[ROW]: _picture(bank, each["thumbnail"]) for each in stored}


def _picture(bank: Snapshot, thumbnail: bytes | None) -> dict[str, Any] | None:
    if not thumbnail:
        return None
    width, height = Image.open(io.BytesIO(thumbnail)).size
    encoder = bank.fingerprint
    left, top, right, bottom = images.encoded_box(
        width, height, encoder.side, encoder.fit, encoder.zoom
    )
    cropped = (right - left) * (bottom - top) < 0.98 * width * height
    return {
        "data": base64.b64encode(thumbnail).decode(),
        "width": width,
        "height": height,
        "box": (left, top, right - left, bottom - top) if cropped else None,
    }
