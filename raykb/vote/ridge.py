"""The ridge vote: the mix of neighbors that best rebuilds the query gives each its weight."""

import numpy as np


def weights(query: np.ndarray, neighbors: np.ndarray, ridge: float) -> np.ndarray:
    """For a mapped query [dimension] and its mapped neighbors [k, dimension].

    Near-copies share one weight between them, and a weight may be negative.
    """
    kernel = np.exp(neighbors @ neighbors.T - 1)
    kernel[np.diag_indices_from(kernel)] += ridge
    return np.linalg.solve(kernel, np.exp(neighbors @ query - 1)).astype(np.float64)
