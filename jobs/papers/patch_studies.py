"""The studies of Thiry's slides: what makes nearest neighbors work among patches."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from raykb import ids
from raykb.analysis.plots import Plots, drawing
from raykb.execution.engines import Engines
from raykb.patches import pipeline
from raykb.patches.dictionary import principal_axes, random_patches, whitening
from raykb.patches.examples import Examples
from raykb.patches.recipe import Recipe
from raykb.patches.training import Run, Training
from raykb.pipelines.queries import GivenQueries
from raykb.pipelines.query_job import query_job
from raykb.progress import Progress
from raykb.sources import SourceOptions

_RIDGES, _KS = (0.001, 0.01, 0.1, 1.0, 10.0), (1, 5, 10, 20, 50)
_VOTING_PATCHES, _VOTING_QUERIES, _NEIGHBORS = 100_000, 500, 10
_SIZES, _DIMENSION_PATCHES, _DIMENSION_K = (2, 3, 4, 6, 8, 12), 16_000, 20
_BLOCK = 1024


class StudyRow(NamedTuple):
    study: str
    published: float | None  # On CIFAR-10.
    measured: float


def nearest(queries: Tensor, stored: Tensor, k: int) -> Tensor:
    """Positions in `stored` by Euclidean distance, [queries, k]."""
    lengths = stored.square().sum(dim=1)
    found = [
        torch.addmm(lengths, block, stored.T, alpha=-2).topk(min(k, len(stored)), largest=False)
        for block in queries.split(_BLOCK)
    ]
    return torch.cat([each.indices for each in found])


def intrinsic_dimension(points: Tensor, k: int = _DIMENSION_K) -> float:
    """Levina and Bickel's estimate, averaged over the points. They must be distinct."""
    positions = nearest(points[:4096], points, k + 1)[:, 1:]
    # By subtraction, as products lose the smallest distances to rounding.
    distances = (points[positions] - points[:4096, None]).norm(dim=2).sort().values
    logs = (distances[:, -1:] / distances[:, :-1]).log().sum(dim=1)
    return ((distances.shape[1] - 2) / logs[logs > 0]).mean().item()


def _whitened(rows: np.ndarray, mean: Tensor, whitener: Tensor) -> Tensor:
    return (torch.from_numpy(rows) / 255 - mean) @ whitener


def _plots(
    accuracies: Sequence[StudyRow],
    dimensions: Mapping[str, Mapping[int, float]],
) -> Plots:
    plots: Plots = {}
    with drawing(plots, "Patch accuracy", "accuracy, %", "") as axes:
        names, *columns = zip(*accuracies, strict=True)
        places = np.arange(len(names))
        for offset, label, values in zip((-0.2, 0.2), ("published", "raykb"), columns, strict=True):
            bars = axes.barh(places + offset, values, 0.38, label=label)
            axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set_yticks(places, [name.replace(", ", ",\n") for name in names])
        axes.set_xlim(0, 100)
        axes.invert_yaxis()
        axes.legend(frameon=False)
    with drawing(plots, "Patch dimension", "side of a patch, pixels", "dimension") as axes:
        for name, points in dimensions.items():
            axes.plot(list(points), list(points.values()), "o-", ms=4, label=name)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    return plots


@dataclass
class Studies:
    train: Examples
    test: Examples
    recipe: Recipe
    spread: Run
    work: Path
    progress: Progress

    def run(self) -> list[StudyRow]:
        """Runs all studies. Each result is kept in the work folder, and the plots go there too."""
        plain = dataclasses.replace(self.recipe, whiten=False)
        accuracies = [
            self._row("Patch model, whitened", 85.6, lambda: self._patch_model(self.recipe)),
            self._row("Patch model, plain distance", 65.4, lambda: self._patch_model(plain)),
            self._row("Whole-image kNN, Mahalanobis", 58, self._whole_images),
            self._row("Each patch votes", 30, self._patch_votes),
        ]
        sizes = [size for size in _SIZES if size <= self.recipe.side]
        dimensions = {
            (kind, size): self._row(
                f"Dimension of {kind} {size}×{size} patches",
                published if size == 6 else None,
                functools.partial(self._dimension, size, kind == "whitened"),
            )
            for kind, published in (("raw", 15.8), ("whitened", 44.7))
            for size in sizes
        }
        curves = {"numbers in a patch": {size: 3.0 * size**2 for size in sizes}}
        for (kind, size), row in dimensions.items():
            curves.setdefault(f"intrinsic, {kind}", {})[size] = row.measured
        for title, svg in _plots(accuracies, curves).items():
            (self.work / f"{title.lower().replace(' ', '-')}.svg").write_bytes(svg)
        return [*accuracies, *dimensions.values()]

    def _row(self, study: str, published: float | None, measure: Callable[[], float]) -> StudyRow:
        """Measures a study, unless the work folder has its result for these images and settings."""
        name = ids.of(repr((study, self.recipe, self.train.digest, self.test.digest)).encode())
        file = self.work / f"{name}.json"
        if not file.exists():
            self.progress(study)
            file.write_text(json.dumps(measure()))
        return StudyRow(study, published, json.loads(file.read_text()))

    def _accuracy(self, answers: Tensor) -> float:
        """The accuracy in percent of answers to the first test images, in their hashes' order."""
        answered = np.array(list(self.train.classes))[answers.numpy()]
        true = np.array(list(self.test.classes))[self.test.labels[: len(answers)]]
        return 100 * float((answered == true).mean())

    def _patch_model(self, recipe: Recipe) -> float:
        training = Training(self.train, recipe, pipeline.device(), self.spread, None, self.progress)
        model, _ = training.run()
        scores = training.scores(model, self.test, np.arange(len(self.test.labels)))
        return self._accuracy(scores.argmax(dim=1).cpu())

    def _votes(self, labels: np.ndarray, positions: Tensor) -> Tensor:
        """The neighbors' labels as one-hot vectors: [queries, k, classes]."""
        return one_hot(torch.from_numpy(labels)[positions], len(self.train.classes))

    def _whole_images(self) -> float:
        """The accuracy of kNN on whole images, with the best λ and k on held-out images."""
        train_numbers, held_out = self.train.split(self.recipe.seed)
        held_out = held_out if len(held_out) else train_numbers
        stored, tried, test_examples = (
            examples.of(numbers).reshape(len(numbers), -1)
            for examples, numbers in (
                (self.train, train_numbers),
                (self.train, held_out),
                (self.test, np.arange(len(self.test.labels))),
            )
        )
        mean, spreads, axes = (each.float() for each in principal_axes(stored))
        stored_, tried_, tested_ = (
            _whitened(each, mean, axes) for each in (stored, tried, test_examples)
        )

        def answers(queries: Tensor, ridge: float) -> Tensor:
            """[queries, k]: the answer for each k."""
            both = (normalize(each * (spreads + ridge).rsqrt()) for each in (queries, stored_))
            positions = nearest(next(both), next(both), max(_KS))
            return (
                self._votes(self.train.labels[train_numbers], positions).cumsum(dim=1).argmax(dim=2)
            )

        truths = torch.from_numpy(self.train.labels[held_out])[:, None]
        right = {ridge: (answers(tried_, ridge) == truths).sum(dim=0) for ridge in _RIDGES}
        choices = [(ridge, k) for ridge in _RIDGES for k in _KS if k <= len(train_numbers)]
        ridge, k = max(choices, key=lambda each: int(right[each[0]][each[1] - 1]))
        return self._accuracy(answers(tested_, ridge)[:, k - 1])

    def _patch_votes(self) -> float:
        size, random = self.recipe.patch, np.random.default_rng(self.recipe.seed)
        owners = random.integers(len(self.train.labels), size=_VOTING_PATCHES)
        drawn = np.concatenate(
            [random_patches(self.train.of(owner[None]), size, 1, random) for owner in owners]
        )
        space = whitening(drawn)
        stored, answers = _whitened(drawn, *space), []
        for image in self.test.of(np.arange(min(_VOTING_QUERIES, len(self.test.labels)))):
            own = sliding_window_view(image, (size, size), (0, 1)).reshape(-1, drawn.shape[1])
            positions = nearest(_whitened(own.copy(), *space), stored, _NEIGHBORS)
            answers.append(self._votes(self.train.labels[owners], positions).sum((0, 1)).argmax())
        return self._accuracy(torch.stack(answers))

    def _dimension(self, size: int, whiten: bool) -> float:
        random = np.random.default_rng(self.recipe.seed)
        images = self.train.of(np.arange(min(_DIMENSION_PATCHES, len(self.train.labels))))
        drawn = random_patches(images, size, _DIMENSION_PATCHES, random)
        distinct = random.permutation(np.unique(drawn, axis=0))
        mean, whitener = whitening(distinct)
        if whiten:
            return intrinsic_dimension(_whitened(distinct, mean, whitener))
        return intrinsic_dimension(torch.from_numpy(distinct) / 255 - mean)


def study(
    train: str, test: str, recipe: Recipe, work: Path, engines: Engines, progress: Progress
) -> list[StudyRow]:
    listed = [GivenQueries.of([source], SourceOptions(), None) for source in (train, test)]
    work.mkdir(parents=True, exist_ok=True)
    with (
        query_job(listed[0], engines, progress) as job,
        pipeline.reading(job, recipe) as (train_examples, _),
        pipeline.reading(job.for_other(listed[1]), recipe) as (test_examples, _),
    ):
        return Studies(
            train_examples, test_examples, recipe, pipeline.spreading(job.executor), work, progress
        ).run()
