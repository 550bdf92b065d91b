"""The ridge vote: the mix of neighbors that best rebuilds the query gives each its weight."""

import numpy as np

_RIDGE = 0.3


def weights(query: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """For a mapped query [dimension] and its mapped neighbors [k, dimension].

    Near-copies share one weight between them, and a weight may be negative.
    """
    kernel = np.exp(neighbors @ neighbors.T - 1)
    kernel[np.diag_indices_from(kernel)] += _RIDGE
    return np.linalg.solve(kernel, np.exp(neighbors @ query - 1)).astype(np.float64)
