"""What the classes' names add to the ridge vote. They explain only what the neighbors do not."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from raykb.bank.class_texts import ClassTexts
from raykb.search.moments import STEPS, Moments

# Chosen on images held out of five training sets. docs/accuracy.md has the method.
_FULL_WEIGHT = 9.0  # With one image a class.
_LEAST_FADING = 0.1  # The weight falls by this power of the usual class size, or by a larger one.
_COMPARED_CLASSES = 1000
_WEIGHT_WITHOUT_IMAGES = 16.0
# For each measure of how well the names fit: where their weight starts, and where it is full.
_ALIGNMENT, _SEPARATION = (0.08, 0.16), (0.3, 0.65)
_MOST_SEPARATION = 3.0  # In standard deviations. Even perfect names of few classes reach less.


@dataclass(frozen=True)
class Names:
    labels: list[str]  # Those with a text vector. The classes with samples come first.
    numbers: dict[str, int]  # The place of each among them.
    vectors: np.ndarray  # float32 [labels, dimension]
    directions: np.ndarray  # The same, less their mean and times their weight.
    usual: np.ndarray  # [classes with samples]: how well its own samples agree with each name.
    weight: float  # From 0, if the names do not fit the samples.

    @classmethod
    def of(cls, texts: ClassTexts, moments: Moments) -> "Names | None":
        """None if no name has a say."""
        if not texts.vectors:
            return None
        awaiting = [label for label in texts.awaiting_images if label not in moments.counts]
        found = {label: texts.vector_of(label) for label in [*sorted(moments.counts), *awaiting]}
        named = {label: vector for label, vector in found.items() if vector is not None}
        if not named:
            return None
        vectors = np.stack(list(named.values()), dtype=np.float32)
        # Of two joined encoders, one may read no text. The other's part then stands for the whole.
        is_read = vectors.any(axis=0)
        energy = moments.gram.diagonal()
        vectors *= math.sqrt(energy.sum() / max(energy[is_read].sum(), 1.0))

        shown = [label for label in named if label in moments.counts]
        means = np.array([moments.sums[n] / (STEPS * moments.counts[n]) for n in shown])
        means = means.reshape(len(shown), vectors.shape[1])
        weight, centered = 0.0, vectors
        if len(shown) > 1:
            centered = vectors - vectors[: len(shown)].mean(axis=0)
            size = np.median([moments.counts[label] for label in shown])
            trust = _trust(centered[: len(shown)], means, _covariance(moments) * is_read)
            # More samples mend the neighbors' mistakes, but not those of a name that misleads.
            fading = _LEAST_FADING + _misnamed(vectors[: len(shown)], means)
            weight = float(_FULL_WEIGHT * size**-fading * trust)
        weights = np.full((len(named), 1), _WEIGHT_WITHOUT_IMAGES, np.float32)
        weights[: len(shown)] = weight
        if not weights.any():
            return None
        usual = (means * vectors[: len(shown)]).sum(axis=1)
        numbers = {label: number for number, label in enumerate(named)}
        return cls(list(named), numbers, vectors, centered * weights, usual, weight)

    def scores(self, unexplained: np.ndarray) -> np.ndarray:
        """[queries, labels], from what is left of each query after its neighbors' mix."""
        return np.asarray(unexplained @ self.directions.T)

    def parts_for(self, voted: Iterable[str], scores: np.ndarray, others: int) -> dict[str, float]:
        """One query's `scores` by label: for those that got votes, and for the best others."""
        numbers = [self.numbers[label] for label in voted if label in self.numbers]
        numbers += np.argsort(-scores, kind="stable")[:others].tolist()
        return {self.labels[n]: float(scores[n]) for n in numbers if scores[n]}

    def agreement(self, queries: np.ndarray) -> np.ndarray:
        """[queries, 2]: with the best name, and the most by which it beats a class's samples."""
        if not self.weight:
            return np.full((len(queries), 2), np.nan)
        cosines = queries @ self.vectors[: len(self.usual)].T
        return np.stack([cosines.max(axis=1), (cosines - self.usual).max(axis=1)], axis=1)


def _covariance(moments: Moments) -> np.ndarray:
    count = moments.counts.total()
    mean = sum(moments.sums.values(), np.zeros(len(moments.gram))) / count
    return (moments.gram / count - np.outer(mean, mean)) / STEPS**2


def _misnamed(texts: np.ndarray, means: np.ndarray) -> float:
    """The share of the classes whose mean agrees best with another's name."""
    some = slice(None, None, math.ceil(len(texts) / _COMPARED_CLASSES))
    agreement = (means[some] - means.mean(axis=0)) @ texts[some].T
    return float(np.mean(agreement.diagonal() < agreement.max(axis=1)))


def _trust(texts: np.ndarray, means: np.ndarray, covariance: np.ndarray) -> float:
    """From 0 to 1: how well centered names [classes, dimension] fit their classes' means.

    Alignment is low for words that mean nothing to the encoder. Separation is low for words that
    mean something, but belong to other classes.
    """
    classes = len(texts)
    own = (texts * means).sum() / classes
    text_scatter = texts.T @ texts / classes
    lengths = np.trace(covariance) * np.trace(text_scatter)
    variance = (covariance * text_scatter).sum()  # Of any sample's agreement with any name.
    if min(lengths, variance) < 1e-12:
        return 0.0
    alignment = own / math.sqrt(lengths)
    separation = own / math.sqrt(variance) / min(math.sqrt(classes - 1), _MOST_SEPARATION)
    by_alignment = np.interp(alignment, _ALIGNMENT, (0, 1))
    return float(min(by_alignment, np.interp(separation, _SEPARATION, (0, 1))))
