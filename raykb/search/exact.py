"""Exact top-k: a quick pass ranks all samples by a bound, and float64 decides among the first."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raykb.search import gpu, passes, scoring
from raykb.search.blocks import Block
from raykb.search.candidates import Candidates, choose
from raykb.search.neighbors import Neighbors
from raykb.search.scoring import ScaledQueries

_EXTRA_CANDIDATES = 16  # Beyond k. They nearly always cover float32's rounding.
_CANDIDATES_AT_ONCE = 2**20  # Over all queries.


def search(blocks: Sequence[Block], queries: np.ndarray, k: int) -> Neighbors:
    """Each query's k nearest samples, or all samples if there are fewer. One device holds them."""
    total = sum(map(len, blocks))
    if not total or not len(queries):
        return Neighbors.none(len(queries))
    prepared, k = ScaledQueries.of(queries, blocks[0].matrix.vectors.device), min(k, total)
    return _search(blocks, prepared, k)


def _search(blocks: Sequence[Block], queries: ScaledQueries, k: int, count: int = 0) -> Neighbors:
    """A `count` makes it a second try, with that many candidates from a pass in float32."""
    batches = min(
        len(queries), math.ceil(len(queries) * max(1024, count, 2 * k) / _CANDIDATES_AT_ONCE)
    )
    if batches > 1:
        step = math.ceil(len(queries) / batches)
        parts = (queries[start : start + step] for start in range(0, len(queries), step))
        return Neighbors.concatenate([_search(blocks, part, k, count) for part in parts], axis=0)

    total = sum(map(len, blocks))
    pass_class = passes.choose_pass(blocks, len(queries), precise=bool(count))
    in_float16 = queries.vectors.is_cuda and not count
    is_precise = pass_class.is_precise and not in_float16
    count = min(
        total, count or (k + _EXTRA_CANDIDATES if is_precise else 2 * k + 4 * _EXTRA_CANDIDATES)
    )
    units = queries.units()
    if in_float16:
        candidates = gpu.choose(blocks, units, count)
    else:
        candidates = choose(blocks, pass_class(units), count)
    cosines, unsure = _rescore(blocks, queries, candidates, k)
    found = scoring.nearest(blocks, candidates.picks, cosines, k)
    if len(unsure) and count < total:
        found[unsure.cpu().numpy()] = _search(blocks, queries[unsure], k, 4 * count)
    return found


def _rescore(
    blocks: Sequence[Block], queries: ScaledQueries, candidates: Candidates, k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scores candidates in turn until no later one can be among the k nearest.

    Returns their cosines [queries, candidates], with -inf for those that were not needed, and the
    numbers of the queries that ran out of candidates first.
    """
    picks, bounds = candidates
    cosines = torch.full_like(bounds, -math.inf, dtype=torch.float64)
    waiting, stop = torch.arange(len(picks), device=picks.device), 0
    count = picks.shape[1]
    while len(waiting) and stop < count:
        start, stop = (
            stop,
            min(k + _EXTRA_CANDIDATES if not stop else stop * 5 // 4 + _EXTRA_CANDIDATES, count),
        )
        if picks.is_cuda:  # On a GPU a further step costs more than scoring all at once.
            stop = count
        next_ones = picks[waiting, start:stop]
        cosines[waiting, start:stop] = scoring.cosines(blocks, queries[waiting], next_ones)
        kth = cosines[waiting, :stop].topk(k, sorted=False).values.amin(dim=1)
        waiting = waiting[kth <= bounds[waiting, stop - 1]]
    return cosines[:, :stop], waiting
