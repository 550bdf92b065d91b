"""The ridge vote: the mix of neighbors that best rebuilds the query gives each its weight."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_NARROW_WIDTH = 0.1


class Kernel(NamedTuple):
    """How alike two mapped vectors are: a wide Gaussian, plus a narrow one."""

    narrow: float  # The height of the narrow one, which only near-copies share.
    ridge: float  # Added to the diagonal. The larger it is, the more even the weights.

    def __call__(self, cosines: np.ndarray) -> np.ndarray:
        gaps = cosines - 1
        return np.asarray(np.exp(gaps) + self.narrow * np.exp(gaps / _NARROW_WIDTH))


# A sample's label holds for that image and its near-copies, whatever its neighbors say.
CLASSIFY_KERNEL = Kernel(narrow=0.3, ridge=0.001)
# In an audit any label may be wrong, so the weights are spread more evenly.
AUDIT_KERNEL = Kernel(narrow=0.0, ridge=1.0)


def weights(query: np.ndarray, neighbors: np.ndarray, kernel: Kernel) -> np.ndarray:
    """Weights [k] for a mapped query [dimension] and its mapped neighbors [k, dimension].

    Near-copies share one weight between them, and a weight may be negative.
    """
    among = kernel(neighbors @ neighbors.T)
    among[np.diag_indices_from(among)] += kernel.ridge
    factor = cho_factor(among.T, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, kernel(neighbors @ query), check_finite=False), float)
