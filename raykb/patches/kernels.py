"""Marking and pooling the nearest entries on a CPU, in loops that Numba compiles on first use.

Which entries are the nearest depends only on a threshold. A few counting passes find one, each a
run of vector comparisons, where a top-k would sort.
"""

import numpy as np
from numba import njit

_GUESSES = 24  # After this many the distances are sorted. Only ties take so long.


@njit(nogil=True)
def _count_within(distances: np.ndarray, limit: float) -> int:
    count = np.int32(0)
    for n in range(len(distances)):
        count = np.int32(count + (distances[n] <= limit))
    return int(count)


@njit(nogil=True, error_model="numpy")
def _threshold(distances: np.ndarray, count: int, guess: float, gap: float) -> tuple[float, float]:
    """Finds a limit that only the `count` smallest distances, and their ties, do not exceed.

    `guess` is the first limit to try, and `gap` about how far apart the distances lie near it.
    Returns the limit and a new gap, which are the next position's first guess and gap.
    """
    low, high, last, last_within = -np.inf, np.inf, 0.0, -1
    for _ in range(_GUESSES):
        within = _count_within(distances, np.float32(guess))
        if within == count:
            return guess, gap
        low, high = (guess, high) if within < count else (low, guess)
        if last_within >= 0 and abs(within - last_within) > 8:
            gap = (guess - last) / (within - last_within)
        stuck = within == last_within and high - low == np.inf
        gap, last, last_within = gap * (8 if stuck else 1), guess, within
        guess += gap * (count - within)
        if not low < guess < high:
            guess = (low + high) / 2
    ordered = np.sort(distances)
    return ordered[count - 1], (ordered[-1] - ordered[0]) / len(ordered) + 1e-12


@njit(nogil=True)
def _add_weighted(total: np.ndarray, weight: int, values: np.ndarray) -> None:
    if weight:
        for n in range(len(total)):
            total[n] += weight * values[n]


@njit(nogil=True)
def pool_nearest(
    products: np.ndarray,
    half_squares: np.ndarray,
    count: int,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds the marks of some rows of an image to `out` [cells, cells, 2, entries].

    `products` is [rows, columns, entries]. The weights are [cells, rows] and [cells, columns].
    `half_squares` has half of each entry's squared length. Less the product, that ranks the
    entries as their distances would, and plus the product it ranks their negatives.
    """
    rows, columns, entries = products.shape
    distances, marks = np.empty(entries, np.float32), np.empty(entries, np.int16)
    row_counts = np.empty((len(column_weights), entries), np.int16)
    for half, sign in enumerate((np.float32(-1), np.float32(1))):
        guess, gap = 0.0, 1.0 / entries
        for y in range(rows):
            row_counts[:] = 0
            for x in range(columns):
                position_products = products[y, x]
                for n in range(entries):
                    distances[n] = half_squares[n] + sign * position_products[n]
                guess, gap = _threshold(distances, count, guess, gap)
                limit = np.float32(guess)
                for n in range(entries):
                    marks[n] = distances[n] <= limit
                for cell in range(len(column_weights)):
                    _add_weighted(row_counts[cell], column_weights[cell, x], marks)
            for row in range(len(row_weights)):
                for cell in range(len(column_weights)):
                    _add_weighted(out[row, cell, half], row_weights[row, y], row_counts[cell])
