"""The shape of a bank's classes, worked out from its moments in closed form."""

from dataclasses import dataclass

import numpy as np

from raykb.search.moments import STEPS, Moments

# Chosen on images held out of CIFAR-100's training set. docs/accuracy.md has the method.
_SHRINKAGE = 0.05  # The share of the scatter's mean eigenvalue that is added to each one.
_PRIOR_SAMPLES = 100  # As if so many samples had varied equally in every direction.
_EMPHASIS = 5.0  # How much the directions in which classes differ are stretched.
_LARGEST_FACTOR_RATIO = 14.0  # Between the factors of any two classes.


@dataclass(frozen=True)
class Space:
    mean: np.ndarray  # [dimension]
    within: np.ndarray  # [dimension, dimension]: whitens the scatter within classes.
    overall: np.ndarray  # [dimension, dimension]: whitens the scatter of the whole bank.
    mapping: np.ndarray  # `within`, stretched where classes differ.
    centers: np.ndarray  # [classes, dimension]: the classes' means, whitened by `within`.
    factors: dict[str, float]  # Multiply each class's weights, so a large one drowns no rare one.
    spread: float  # The usual distance between two samples of one class.

    @classmethod
    def of(cls, moments: Moments) -> "Space":
        labels = sorted(moments.counts)
        sizes = np.array([moments.counts[label] for label in labels], np.float64)
        sums = np.stack([moments.sums[label] for label in labels]) / STEPS
        gram, count, dimension = moments.gram / STEPS**2, sizes.sum(), len(moments.gram)
        mean, means = sums.sum(axis=0) / count, sums / sizes[:, None]
        scatter, total = gram - means.T @ sums, gram - count * np.outer(mean, mean)

        variance = max(np.trace(total) / count, 1e-6)
        floor = (_SHRINKAGE * np.trace(scatter) + _PRIOR_SAMPLES * variance) / dimension
        within, overall = (_whitening(each, floor, count) for each in (scatter, total))
        centers = (means - mean) @ within

        # With one sample a class, what tells classes apart is mostly noise.
        trust = 1 - len(labels) / count
        _, strengths, directions = np.linalg.svd(centers, full_matrices=False)
        shares = strengths**2 / max((strengths**2).sum(), 1e-12)
        stretch = (1 + _EMPHASIS * trust * dimension * shares) ** 0.25
        mapping = within + (within @ directions.T * (stretch - 1)) @ directions

        arrays = (each.astype(np.float32) for each in (mean, within, overall, mapping, centers))
        mean, within, overall, mapping, centers = arrays
        counted = sizes.clip(min=sizes.max() / _LARGEST_FACTOR_RATIO**2)
        factors = dict(zip(labels, np.sqrt(counted.mean() / counted).tolist(), strict=True))
        spread = np.trace(scatter) / (count - len(labels)) if trust else variance
        return cls(mean, within, overall, mapping, centers, factors, spread=float(spread))

    def map(self, vectors: np.ndarray) -> np.ndarray:
        """Maps [n, dimension] to unit vectors whose angles say more about class than before."""
        mapped = (vectors.astype(np.float32) - self.mean) @ self.mapping
        return mapped / np.linalg.norm(mapped, axis=1, keepdims=True).clip(min=1e-12)

    def closeness(self, queries: np.ndarray) -> np.ndarray:
        """[queries, 2]: how near the nearest class is, and how much nearer than the bank at large.

        Both are Mahalanobis distances. The second is the relative one of Ren et al. (2021).
        """
        centered = queries.astype(np.float32) - self.mean
        whitened = centered @ self.within
        to_classes = (self.centers**2).sum(axis=1) - 2 * whitened @ self.centers.T
        nearest = (to_classes.min(axis=1) + (whitened**2).sum(axis=1)).clip(min=1e-6)
        return np.stack(
            [-np.log(nearest), ((centered @ self.overall) ** 2).sum(axis=1) - nearest], 1
        )


def _whitening(scatter: np.ndarray, floor: float, count: float) -> np.ndarray:
    covariance = (scatter + floor * np.eye(len(scatter))) / count
    return np.linalg.inv(np.linalg.cholesky(covariance)).T
