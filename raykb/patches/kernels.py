"""Marking and pooling the nearest entries on a CPU, in loops that Numba compiles on first use.

Which entries are the nearest depends only on a threshold. A few counting passes find one, each a
run of vector comparisons, where a top-k would sort.
"""

import numpy as np
from numba import njit

_GUESSES = 24  # Only ties outlast those.


@njit(nogil=True)
def _within(distances: np.ndarray, limit: float) -> int:
    count = np.int32(0)
    for n in range(len(distances)):
        count = np.int32(count + (distances[n] <= limit))
    return int(count)


@njit(nogil=True, error_model="numpy")
def _threshold(distances: np.ndarray, count: int, guess: float, gap: float) -> tuple[float, float]:
    """A limit that just the `count` smallest distances, and those tied with them, do not exceed.

    `gap` is about how far apart the distances lie near it. Both carry over to the next position.
    """
    low, high, last, last_within = -np.inf, np.inf, 0.0, -1
    for _ in range(_GUESSES):
        within = _within(distances, np.float32(guess))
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
def _add(total: np.ndarray, weight: int, values: np.ndarray) -> None:
    if weight:
        for n in range(len(total)):
            total[n] += weight * values[n]


@njit(nogil=True)
def pool_nearest(
    products: np.ndarray,
    halves: np.ndarray,
    count: int,
    down: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds the marks of some rows of an image to `out` [cells, cells, 2, entries].

    `products` is [rows, columns, entries], `down` [cells, rows] and `across` [cells, columns].
    With `halves`, of the entries' squared lengths, they order the entries as distances would.
    """
    rows, columns, entries = products.shape
    distances, marks = np.empty(entries, np.float32), np.empty(entries, np.int16)
    line = np.empty((len(across), entries), np.int16)
    for half, sign in enumerate((np.float32(-1), np.float32(1))):
        guess, gap = 0.0, 1.0 / entries
        for y in range(rows):
            line[:] = 0
            for x in range(columns):
                own = products[y, x]
                for n in range(entries):
                    distances[n] = halves[n] + sign * own[n]
                guess, gap = _threshold(distances, count, guess, gap)
                limit = np.float32(guess)
                for n in range(entries):
                    marks[n] = distances[n] <= limit
                for cell in range(len(across)):
                    _add(line[cell], across[cell, x], marks)
            for row in range(len(down)):
                for cell in range(len(across)):
                    _add(out[row, cell, half], down[row, y], line[cell])
