"""What a verdict's scores mean, learnt from verdicts whose truth is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from raykb.vote.verdicts import Verdict

LEAST_SAMPLES = 50
_UNKNOWN_RATE = 0.045  # The share of queries of known classes that are called unknown.
_FAMILIARITY = np.array([2.0, 1, 1, 1, 1, 0, 0])  # What each signal adds to a query's familiarity.
# In standard deviations of familiarity. Classes that are left out of a bank lie about 1.7 below
# its own, so the odds of being known fall by a factor of e over 1 / 1.7.
_THRESHOLD_WIDTH = 0.6


def _signals(verdicts: Sequence[Verdict]) -> np.ndarray:
    """[verdicts, 7]: best score, two closenesses, two agreements, second score, and lead."""
    best, second = np.array([[*each.scores.values(), 0.0][:2] for each in verdicts]).T
    closeness = np.array([each.closeness for each in verdicts], np.float64)
    agreement = np.array([each.agreement for each in verdicts], np.float64)
    lead = np.sqrt((best - second).clip(min=0))
    return np.column_stack([best, closeness, agreement, second, lead])


def _standardised(signals: np.ndarray, center: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """A signal that a verdict lacks counts as the usual one."""
    return np.asarray(np.nan_to_num((signals - center) / scale))


@dataclass(frozen=True)
class Calibration:
    center: list[float]  # Each signal's mean.
    scale: list[float]  # Each signal's standard deviation.
    slopes: list[float]  # Of the log-odds of being right, with the intercept last.
    known_threshold: float  # A query with a lower familiarity is unknown.
    known_width: float  # How far below that the odds of being known have fallen by a factor of e.

    @classmethod
    def fit(cls, verdicts: Sequence[Verdict], truths: Sequence[str]) -> "Calibration | None":
        """None if there are too few verdicts to learn from."""
        if len(verdicts) < LEAST_SAMPLES:
            return None
        signals = _signals(verdicts)
        given = np.ma.masked_invalid(signals)
        center, scale = given.mean(axis=0).filled(0), given.std(axis=0).filled(0)
        scale = np.where(scale > 1e-6, scale, np.inf)  # A signal that never moved says nothing.
        standard = _standardised(signals, center, scale)
        right = np.array([v.label == truth for v, truth in zip(verdicts, truths, strict=True)])
        # A new query falls below the r-th lowest of n others with a chance of r / (n + 1).
        rank = math.floor(_UNKNOWN_RATE * (len(verdicts) + 1))
        familiarity = np.sort(standard @ _FAMILIARITY)
        return cls(
            center=center.tolist(),
            scale=scale.tolist(),
            slopes=_logistic(standard, right).tolist(),
            known_threshold=float(familiarity[rank - 1]),
            known_width=_THRESHOLD_WIDTH * max(float(familiarity.std()), 1.0),
        )

    def chances(self, verdicts: Sequence[Verdict]) -> tuple[np.ndarray, np.ndarray]:
        """Two chances [verdicts]: that the label is right if the class is known, and that it is.

        The second is not fitted, as a bank has no images of unknown classes. It is a half at the
        threshold, and falls below it.
        """
        standard = _standardised(_signals(verdicts), self.center, self.scale)
        known = _sigmoid((standard @ _FAMILIARITY - self.known_threshold) / self.known_width)
        # Far from every sample there is nothing to go by, so the fit is not extended there.
        right = _sigmoid(standard.clip(-4, 4) @ self.slopes[:-1] + self.slopes[-1])
        return right, known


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
