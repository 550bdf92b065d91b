"""Plots as SVG, for reports."""

import contextlib
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from raykb.analysis import curves
from raykb.analysis.evaluation import Scoring
from raykb.bank.snapshot import Snapshot
from raykb.pipelines.classifier import Classifier

Plots = dict[str, bytes]  # SVG by title.

_NAMED_CLASSES = 20
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser has fonts for labels in any script.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextlib.contextmanager
def drawing(plots: Plots, title: str, x: str, y: str) -> Iterator[Any]:
    """Yields axes labelled `x` and `y`, and then stores their SVG in `plots` under `title`."""
    import matplotlib  # Imported here, as it takes half a second.
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(4.2, 3.7), layout="constrained")
        yield figure.add_subplot(xlabel=x, ylabel=y)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    plots[title] = buffer.getvalue()


def lines(
    title: str, x: str, series: Mapping[str, Mapping[Any, float]], *, log: bool = True
) -> Plots:
    """Plots accuracy against `x`, with a line for each series. `log` sets the scale of `x`."""
    plots: Plots = {}
    with drawing(plots, title, x, "accuracy, %") as axes:
        for name, points in series.items():
            axes.plot(list(points), [100 * y for y in points.values()], "o-", ms=4, label=name)
        if log:
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            if high < 100 * low:  # Powers of ten alone might leave one tick, and so no scale.
                axes.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
            axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    return plots


def of_curves(by_k: curves.Curves, by_size: curves.Curves, dimension: int) -> Plots:
    by_storage = {
        vote: {size * 2 * dimension / 1e6: accuracy for size, accuracy in curve.items()}
        for vote, curve in by_size.items()
    }
    return (
        lines("Accuracy against k", "neighbors that vote", by_k)
        | lines("Accuracy against bank size", "samples, a random part of the bank", by_size)
        | lines("Accuracy against storage", "MB of vectors", by_storage)
    )


def of_evaluation(scoring: Scoring, classifier: Classifier, bank: Snapshot) -> Plots:
    by_k = curves.against_k(classifier, scoring.queries)
    by_size = curves.against_size(classifier, scoring.queries)
    plots = _confusion(scoring.pairs) | _reliability(scoring.bins)
    return plots | of_curves(by_k, by_size, bank.fingerprint.dimension)


def _confusion(pairs: Counter[tuple[str, str]]) -> Plots:
    """The confusion matrix, from counts by true label and answered label."""
    mistakes_first = sorted(pairs, key=lambda pair: (pair[0] == pair[1], -pairs[pair]))
    labels = list(dict.fromkeys(label for pair in mistakes_first for label in pair))
    title = "Confusion" + (" of the most confused classes" if len(labels) > _NAMED_CLASSES else "")
    labels = sorted(labels[:_NAMED_CLASSES])
    counts = np.array([[pairs[truth, answer] for answer in labels] for truth in labels])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    plots: Plots = {}
    with drawing(plots, title, "answer", "true label") as axes:
        axes.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
        axes.invert_yaxis()
        names = ["".join(filter(str.isprintable, label))[:16] for label in labels]
        ticks, size = np.arange(len(labels)) + 0.5, 8 if len(labels) <= 12 else 6
        axes.set_xticks(ticks, names, rotation=90, size=size)
        axes.set_yticks(ticks, names, size=size)
        for (row, column), count in np.ndenumerate(counts):
            if count:
                color = "white" if shares[row, column] > 0.35 else "black"
                place = ticks[column], ticks[row]
                axes.text(*place, count, ha="center", va="center", size=size - 1, color=color)
    return plots


def _reliability(bins: np.ndarray) -> Plots:
    """Accuracy against confidence, from the bins of a `Scoring`."""
    plots: Plots = {}
    filled = bins[bins[:, 0] > 0]
    if len(filled):
        answers, confidence, right = filled.T
        with drawing(plots, "Reliability", "confidence, %", "answers that were right, %") as axes:
            axes.plot([0, 100], [0, 100], "--", color="gray", label="as promised")
            area = 10 + 200 * answers / answers.max()
            points = 100 * confidence / answers, 100 * right / answers
            axes.scatter(*points, area, label="measured; larger for more answers")
            axes.figure.legend(loc="outside upper right", frameon=False, markerscale=0.5)
    return plots
