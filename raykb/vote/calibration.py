"""What a verdict's scores mean, learnt from verdicts whose truth is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raykb.vote.verdicts import Verdict

LEAST_SAMPLES = 50
_UNKNOWN_RATE = 0.045  # The share of queries of known classes that are called unknown.
_THRESHOLD_WIDTH = 0.3  # The scale, in familiarity, over which known turns into unknown.


def _signals(verdicts: Sequence[Verdict]) -> np.ndarray:
    """[verdicts, 5]: the best score, the two closenesses, the second score, and the lead."""
    best, second = np.array([[*each.scores.values(), 0.0][:2] for each in verdicts]).T
    closeness = np.array([each.closeness for each in verdicts], np.float64)
    return np.column_stack([best, closeness, second, np.sqrt((best - second).clip(min=0))])


@dataclass(frozen=True)
class Calibration:
    center: list[float]  # Each signal's mean.
    scale: list[float]  # Each signal's standard deviation.
    slopes: list[float]  # Of the log-odds of being right, with the intercept last.
    known_threshold: float  # A query with a lower familiarity is unknown.

    @classmethod
    def fit(cls, verdicts: Sequence[Verdict], truths: Sequence[str]) -> "Calibration | None":
        """None if there are too few verdicts to learn from."""
        if len(verdicts) < LEAST_SAMPLES:
            return None
        signals = _signals(verdicts)
        center, scale = signals.mean(axis=0), signals.std(axis=0)
        scale = np.where(scale > 1e-6, scale, np.inf)  # A signal that never moved says nothing.
        standard = (signals - center) / scale
        right = np.array([v.label == truth for v, truth in zip(verdicts, truths, strict=True)])
        # A new query falls below the r-th lowest of n others with a chance of r / (n + 1).
        rank = math.floor(_UNKNOWN_RATE * (len(verdicts) + 1))
        least = np.sort(_familiarity(standard))[rank - 1]
        return cls(
            center.tolist(), scale.tolist(), _logistic(standard, right).tolist(), float(least)
        )

    def chances(self, verdicts: Sequence[Verdict]) -> tuple[np.ndarray, np.ndarray]:
        """Two chances [verdicts]: that the label is right if the class is known, and that it is.

        The second is not fitted, as a bank has no images of unknown classes. It is a half at the
        threshold, and falls quickly below it.
        """
        standard = (_signals(verdicts) - self.center) / self.scale
        known = _sigmoid((_familiarity(standard) - self.known_threshold) / _THRESHOLD_WIDTH)
        # Far from every sample there is nothing to go by, so the fit is not extended there.
        right = _sigmoid(standard.clip(-4, 4) @ self.slopes[:-1] + self.slopes[-1])
        return right, known


def _familiarity(standard: np.ndarray) -> np.ndarray:
    """The best score plus the two closenesses, from standardised signals [verdicts, 5]."""
    return standard[:, :3].sum(axis=1)


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(odds / 2)


def _logistic(features: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The slopes and intercept of a logistic regression, by Newton's method.

    The targets are softened as Platt does it, so that data without mistakes gives no certainty.
    """
    design = np.column_stack([features, np.ones(len(features))])
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    penalty = np.diag([1.0] * features.shape[1] + [1e-6])
    slopes = np.zeros(design.shape[1])
    for _ in range(25):
        chances = _sigmoid(design @ slopes)
        curvature = (design.T * chances * (1 - chances)) @ design + penalty
        slopes -= np.linalg.solve(curvature, design.T @ (chances - targets) + penalty @ slopes)
    return slopes
