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

_SPARE = 16  # Candidates beyond k, which nearly always cover float32's rounding.
_CANDIDATES = 2**20  # At a time, over all queries.


def search(blocks: Sequence[Block], queries: np.ndarray, k: int) -> Neighbors:
    """Each query's k nearest samples, or all samples if there are fewer. One device holds them."""
    total = sum(map(len, blocks))
    if not total or not len(queries):
        return Neighbors.none(len(queries))
    prepared, k = ScaledQueries.of(queries, blocks[0].matrix.vectors.device), min(k, total)
    return _search(blocks, prepared, k)


def _search(blocks: Sequence[Block], queries: ScaledQueries, k: int, count: int = 0) -> Neighbors:
    """With a `count` it is a second try, among that many candidates of a pass in float32."""
    batches = min(len(queries), math.ceil(len(queries) * max(1024, count, 2 * k) / _CANDIDATES))
    if batches > 1:
        step = math.ceil(len(queries) / batches)
        parts = (queries[start : start + step] for start in range(0, len(queries), step))
        return Neighbors.concatenate([_search(blocks, part, k, count) for part in parts], axis=0)

    total, kind = sum(map(len, blocks)), passes.quickest(blocks, len(queries), fine=bool(count))
    in_half = queries.vectors.is_cuda and not count
    is_fine = kind.is_fine and not in_half
    count = min(total, count or (k + _SPARE if is_fine else 2 * k + 4 * _SPARE))
    units = queries.units()
    candidates = gpu.choose(blocks, units, count) if in_half else choose(blocks, kind(units), count)
    cosines, unsure = _settle(blocks, queries, candidates, k)
    found = scoring.nearest(blocks, candidates.picks, cosines, k)
    if len(unsure) and count < total:
        found[unsure.cpu().numpy()] = _search(blocks, queries[unsure], k, 4 * count)
    return found


def _settle(
    blocks: Sequence[Block], queries: ScaledQueries, candidates: Candidates, k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scores candidates in turn until no later one can be among the k nearest.

    Gives the cosines, with -inf for those not needed, and the queries that ran out of candidates.
    """
    picks, bounds = candidates
    cosines = torch.full_like(bounds, -math.inf, dtype=torch.float64)
    waiting, stop = torch.arange(len(picks), device=picks.device), 0
    while len(waiting) and stop < (count := picks.shape[1]):
        start, stop = stop, min(k + _SPARE if not stop else stop * 5 // 4 + _SPARE, count)
        stop = count if picks.is_cuda else stop  # There it is the number of steps that costs.
        next_ones = picks[waiting, start:stop]
        cosines[waiting, start:stop] = scoring.cosines(blocks, queries[waiting], next_ones)
        kth = cosines[waiting, :stop].topk(k, sorted=False).values.amin(dim=1)
        waiting = waiting[kth <= bounds[waiting, stop - 1]]
    return cosines[:, :stop], waiting
