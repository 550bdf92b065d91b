"""Other ways from a few labelled vectors to answers. Each yields its scores for each setting.

`stored` is [samples, dimension], `labels` has their classes' numbers, `texts` has a vector for
each class's name, and the scores are [queries, classes].
"""

import itertools
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

_TEMPERATURE = 100  # Of the zero-shot scores, as in both papers.
warnings.filterwarnings("ignore", "The number of unique classes")  # At one image a class.


def logistic_regression(stored, labels, texts, queries):
    model = LogisticRegression(max_iter=300, warm_start=True)
    for strength in (1, 10, 100, 1000, 10_000):
        yield strength, model.set_params(C=strength).fit(stored, labels).predict_proba(queries)


def tip_adapter(stored, labels, texts, queries):
    """Zhang et al., ECCV 2022: zero-shot scores, plus a kernel vote of all samples."""
    zero_shot, cosines = _TEMPERATURE * queries @ texts.T, queries @ stored.T
    members = np.eye(len(texts), dtype=np.float32)[labels]
    for sharpness in (1, 2, 3.5, 5.5, 10, 20, 40):
        votes = np.exp(sharpness * (cosines - 1)) @ members
        for weight in (0.1, 0.3, 1, 3, 10, 30, 100, 1000):
            yield (sharpness, weight), zero_shot + weight * votes


def gda(stored, labels, texts, queries):
    """Wang et al., ICLR 2024: zero-shot scores, plus Gaussian discriminant analysis."""
    means = np.array([stored[labels == number].mean(axis=0) for number in range(len(texts))])
    count, dimension = stored.shape
    residuals = stored - means[labels]
    scatter = residuals.T @ residuals
    # With one sample a class there is no scatter, and the variance of all of them stands in.
    variance = np.trace(scatter) / (count - 1) or stored.var(axis=0).sum()
    slopes = dimension * np.linalg.solve(scatter + variance * np.eye(dimension), means.T)
    scores = queries @ slopes - (means.T * slopes).sum(axis=0) / 2
    zero_shot = _TEMPERATURE * queries @ texts.T
    for step, power in itertools.product((1, 3), range(-4, 3)):
        yield (step, power), zero_shot + step * 10.0**power * scores


PEERS = {"Logistic regression": logistic_regression, "Tip-Adapter": tip_adapter, "GDA": gda}
