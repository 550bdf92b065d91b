"""Fitting the head, on features that are worked out afresh from shifted images in each epoch."""

import functools
import io
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from raykb.io import storage
from raykb.patches.dictionary import Dictionary, Marker
from raykb.patches.examples import Examples
from raykb.patches.model import Model
from raykb.patches.recipe import Recipe
from raykb.progress import Progress, silent

# Runs a function on each batch of pixels, here or on workers, and yields its results in order.
Run = Callable[[Callable[[np.ndarray], Iterable[Tensor]], Iterable[np.ndarray]], Iterator[Tensor]]

_LEARNING_RATE = 0.05
_WEIGHT_DECAY = 1.0
_LABEL_SMOOTHING = 0.1
_WARM_UP = 0.1  # The share of the steps in which the learning rate rises.
_SHIFT = 0.1  # An image is shifted by at most this share of its side.
_BATCH = 128
# The images that are worked on at once. A whole batch is too large for a CPU's caches, and for its
# allocator to reuse.
_MICRO_BATCH = {"cpu": 16, "cuda": _BATCH}
_DRAWN_PIXELS = 2**26  # The dictionary is drawn from images with this many pixels in all.
_MEASURED_NUMBERS = 2**27  # The channels' statistics are estimated from this many counts.
_DAMPED_DIRECTIONS = 256
_CHECKPOINT_SECONDS = 30


def run_here(
    work: Callable[[np.ndarray], Iterable[Tensor]], batches: Iterable[np.ndarray]
) -> Iterator[Tensor]:
    """The `Run` that works in this process."""
    return itertools.chain.from_iterable(map(work, batches))


def _count(marker: Marker, pooling: np.ndarray, part: int, pixels: np.ndarray) -> Iterator[Tensor]:
    return (marker(pixels[n : n + part], pooling, pooling) for n in range(0, len(pixels), part))


class _Damping:
    """Makes the first layer learn as if the channels were almost uncorrelated.

    Channels move together so strongly that a few directions would set the step for all.
    """

    def __init__(self, rows: Tensor) -> None:
        rank = min(_DAMPED_DIRECTIONS, *(length // 4 + 1 for length in rows.shape))
        _, spreads, self.axes = torch.svd_lowrank(rows, rank)
        floor = (rows.numel() / rows.shape[1]) ** 0.5  # The spread of one standardised channel.
        self.shrinking = 1 - (spreads[-1].clamp(min=floor) / spreads).clamp(max=1) ** 0.75

    def __call__(self, weights: Tensor) -> Tensor:
        return weights - (weights @ self.axes * self.shrinking) @ self.axes.T


@dataclass
class Training:
    """One fit of a model. With a `checkpoint` file, it resumes where an earlier one stopped."""

    examples: Examples
    recipe: Recipe
    device: str = "cpu"
    spread: Run = run_here
    checkpoint: Path | None = None
    progress: Progress = silent

    def run(self) -> tuple[Model, np.ndarray]:
        """Returns the model, and whether it is right on each held-out example."""
        examples, recipe = self.examples, self.recipe
        self.progress("Drawing the dictionary")
        train, held_out = examples.split(recipe.seed)
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            images = examples.of(train[: max(256, _DRAWN_PIXELS // recipe.side**2)])
            model = Model(recipe, examples.classes, Dictionary.drawn_from(images, recipe))
            model.to(self.device)
            damping = self._measure_channels(model, train)
        self._train_head(model, train, damping)
        return model, self._calibrate(model, held_out)

    def _counts(self, model: Model, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        marker, pooling = Marker(model.dictionary), self.recipe.pooling()
        count = functools.partial(_count, marker, pooling, _MICRO_BATCH[self.device])
        return self.spread(count, batches)

    def _unshifted_counts(
        self, model: Model, examples: Examples, numbers: np.ndarray
    ) -> Iterator[Tensor]:
        starts = range(0, len(numbers), 64)
        return self._counts(model, (examples.of(numbers[n : n + 64]) for n in starts))

    @torch.no_grad()
    def scores(self, model: Model, examples: Examples, numbers: np.ndarray) -> Tensor:
        return torch.cat(
            [model.head(each) for each in self._unshifted_counts(model, examples, numbers)]
        )

    def _measure_channels(self, model: Model, train: np.ndarray) -> _Damping:
        """Gives the head each channel's mean and spread, and returns the damping for them."""
        head = model.head
        enough = max(32, _MEASURED_NUMBERS // (head.areas.numel() * len(head.rates)))
        counts = torch.cat(
            list(self._unshifted_counts(model, self.examples, train[: min(enough, 1024)]))
        )
        rows = (counts / head.areas).flatten(0, 2)
        head.rates, head.spreads = rows.mean(dim=0), rows.std(dim=0) + 0.01
        return _Damping(rows.sub_(head.rates).div_(head.spreads))

    def _schedule(self, train: np.ndarray) -> tuple[int, Callable[[], Iterator[np.ndarray]]]:
        """The number of steps, and a function that gives the examples of each."""
        epochs = self.recipe.epochs_for(len(train))
        steps = math.ceil(len(train) / min(_BATCH, max(8, len(train) // 32)))

        def batches() -> Iterator[np.ndarray]:
            for epoch in range(epochs):
                order = np.random.default_rng([self.recipe.seed, epoch]).permutation(train)
                yield from np.array_split(order, steps)

        return epochs * steps, batches

    def _train_head(self, model: Model, train: np.ndarray, damping: _Damping) -> None:
        head, (steps, batches) = model.head, self._schedule(train)
        # The optimiser holds the first layer's weights before damping, and the head those after.
        learned = [head.first.detach().clone(), head.last, head.bias]
        optimiser = torch.optim.AdamW(learned, weight_decay=_WEIGHT_DECAY, fused=True)
        first_step = self._resume(learned, optimiser)
        # Noise gathers in the weights with every step and input, and less so from a large batch.
        rate = (
            _LEARNING_RATE * (len(next(batches())) / steps) ** 0.5 / head.first[0].numel() ** 0.25
        )

        def remaining() -> Iterator[tuple[int, np.ndarray]]:
            return itertools.islice(enumerate(batches()), first_step, None)

        counted = self._counts(model, itertools.starmap(self._augmented, remaining()))
        head.first.data, saved = damping(learned[0]), time.monotonic()
        for step, batch in remaining():
            head.zero_grad()
            labels = torch.from_numpy(self.examples.labels[batch]).to(self.device)
            for part in labels.split(_MICRO_BATCH[self.device]):
                loss = cross_entropy(head(next(counted)), part, label_smoothing=_LABEL_SMOOTHING)
                (loss * len(part) / len(batch)).backward()
            rise, fall = (step + 1) / _WARM_UP, (steps - step) / (1 - _WARM_UP)
            optimiser.param_groups[0]["lr"] = rate * min(rise, fall) / steps
            assert head.first.grad is not None
            learned[0].grad = damping(head.first.grad)
            optimiser.step()
            head.first.data = damping(learned[0])
            if time.monotonic() > saved + _CHECKPOINT_SECONDS:
                self._save_checkpoint(learned, optimiser, step + 1)
                saved = time.monotonic()
            self.progress("Training", step + 1, steps)
        next(counted, None)  # Exhausts the iterator, so that the job behind it ends.

    def _augmented(self, step: int, batch: np.ndarray) -> np.ndarray:
        """Shifts each image a little, and perhaps mirrors it. A step is the same in every run."""
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, 0, step])
        side, most_shift = recipe.side, round(_SHIFT * recipe.side)
        margins = (0, 0), (most_shift, most_shift), (most_shift, most_shift), (0, 0)
        padded = np.pad(self.examples.of(batch), margins, "reflect")
        corners = random.integers(2 * most_shift + 1, size=(len(batch), 2))
        directions = random.choice([1, -1] if recipe.mirror else [1], len(batch))
        return np.stack(
            [
                image[y : y + side, x : x + side][:, ::direction]
                for image, (y, x), direction in zip(padded, corners, directions, strict=True)
            ]
        )

    def _save_checkpoint(
        self, learned: list[Tensor], optimiser: torch.optim.Optimizer, step: int
    ) -> None:
        if self.checkpoint:
            # Saved to memory first, as torch's own writer hides that the disk is full.
            saved = io.BytesIO()
            torch.save([learned, optimiser.state_dict(), step], saved)
            with storage.replacing(str(self.checkpoint)) as file:
                file.write_bytes(saved.getbuffer())

    def _resume(self, learned: list[Tensor], optimiser: torch.optim.Optimizer) -> int:
        """Loads the checkpoint if there is one, and returns the step to start at."""
        if not self.checkpoint or not self.checkpoint.exists():
            return 0
        stored, state, step = torch.load(self.checkpoint, self.device, weights_only=True)
        for own, values in zip(learned, stored, strict=True):
            own.data = values.data
        optimiser.load_state_dict(state)
        return int(step)

    @torch.no_grad()
    def _calibrate(self, model: Model, held_out: np.ndarray) -> np.ndarray:
        """Scales the scores so that their softmax is the chance of being right.

        Returns whether the model is right on each held-out example.
        """
        if not len(held_out):
            model.head.rescale(1)
            return np.empty(0, bool)
        scores = self.scores(model, self.examples, held_out)
        labels = torch.from_numpy(self.examples.labels[held_out]).to(self.device)

        def loss(factor: float) -> float:
            # Smoothed by one example's worth, so that a few right answers do not mean certainty.
            smoothing = 1 / (len(held_out) + 1)
            return cross_entropy(factor * scores, labels, label_smoothing=smoothing).item()

        model.head.rescale(minimize_scalar(loss, bounds=(0.01, 100)).x)
        model.calibrated = True
        return (scores.argmax(dim=1) == labels).cpu().numpy()
