"""The ridge vote: the mix of neighbors that best rebuilds the query gives each its weight."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve


def weights(query: np.ndarray, neighbors: np.ndarray, ridge: float) -> np.ndarray:
    """For a mapped query [dimension] and its mapped neighbors [k, dimension].

    Near-copies share one weight between them, and a weight may be negative.
    """
    kernel = np.exp(neighbors @ neighbors.T - 1)
    kernel[np.diag_indices_from(kernel)] += ridge
    factor = cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, np.exp(neighbors @ query - 1), check_finite=False), float)
