"""Choosing the samples that a quick pass ranks first, without sorting all of its scores."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from raykb.search.blocks import Block, Tile, tiles
from raykb.search.passes import Pass

_GROUP = 16  # Rows that are looked at only if their maximum is high enough.
_FEW_QUERIES, _FEW_ROWS = 16, 4096  # Sorting is simpler, and then as quick.
_STRIDE, _MOST_SAMPLED = 61, 2**15  # A prime, so that no usual order of rows is in step with it.


class Candidates(NamedTuple):
    """[queries, count], the most promising first. A query with fewer has picks of -1."""

    picks: torch.Tensor
    bounds: torch.Tensor  # No sample from that one on, listed or not, has a higher cosine.


class _Hits(NamedTuple):
    askers: torch.Tensor
    picks: torch.Tensor
    bounds: torch.Tensor


def choose(blocks: Sequence[Block], score: Pass, count: int) -> Candidates:
    total, queries = sum(map(len, blocks)), len(score.queries)
    if queries <= _FEW_QUERIES or total <= max(_FEW_ROWS, 8 * count):
        return _by_sorting(tiles(blocks, score.rows), score, count)
    # A sample of the rows tells how high a score must be for enough rows to reach it.
    stride = max(min(_STRIDE, total // (4 * count)), total // _MOST_SAMPLED)
    expected = count / stride
    rank = math.ceil(expected + 3 * math.sqrt(expected) + 1)
    floor = _by_sorting(tiles(blocks, score.rows, stride), score, rank).bounds[:, -1]

    hits: list[_Hits] = []
    waiting = 0

    def above_the_floor_as_it_is(tile: Tile) -> _Hits:
        return _above(floor, tile, score)

    for found in score.over(above_the_floor_as_it_is, tiles(blocks, score.rows)):
        hits.append(found)
        waiting += len(found.picks)
        if waiting > 8 * stride * rank * queries:  # The sample was unlike the rest.
            best = _best(hits, floor, count)
            askers, ranks = (best.picks >= 0).nonzero(as_tuple=True)
            hits = [_Hits(askers, best.picks[askers, ranks], best.bounds[askers, ranks])]
            floor, waiting = best.bounds[:, -1], len(askers)
    return _best(hits, floor, count)


def _scored(tile: Tile, score: Pass) -> tuple[torch.Tensor, torch.Tensor]:
    scores, margins = score(tile)
    if tile.holes is not None:
        scores.index_fill_(0, tile.holes, -math.inf)
    return scores, margins


def _by_sorting(parts: Iterable[Tile], score: Pass, count: int) -> Candidates:
    def best_of(tile: Tile) -> Candidates:
        scores, margins = _scored(tile, score)
        top, numbers = scores.T.contiguous().topk(min(count, len(scores)), sorted=False)
        return Candidates(tile.picks(numbers), top + margins[:, None])

    picks, bounds = (
        torch.cat(each, dim=1) for each in zip(*score.over(best_of, parts), strict=True)
    )
    bounds, order = bounds.topk(min(count, bounds.shape[1]))
    return Candidates(picks.gather(1, order), bounds)


def _above(floor: torch.Tensor, tile: Tile, score: Pass) -> _Hits:
    scores, margins = _scored(tile, score)
    if spare := -len(scores) % _GROUP:
        scores = torch.nn.functional.pad(scores, (0, 0, 0, spare), value=-math.inf)
    grouped, least = scores.unflatten(0, (-1, _GROUP)), floor - margins
    groups, askers = (grouped.amax(dim=1) > least).nonzero(as_tuple=True)
    members = grouped[groups, :, askers]
    hits, offsets = (members > least[askers, None]).nonzero(as_tuple=True)
    askers, picks = askers[hits], tile.picks(groups[hits] * _GROUP + offsets)
    return _Hits(askers, picks, members[hits, offsets] + margins[askers])


def _best(hits: Sequence[_Hits], floor: torch.Tensor, count: int) -> Candidates:
    askers, picks, bounds = (torch.cat(column) for column in zip(*hits, strict=True))
    # By query and then by falling bound, in one sort of whole numbers, which is the quick kind.
    order = (askers * 2**40 - (bounds.double() * 2**36).long()).argsort()
    askers, picks, bounds = askers[order], picks[order], bounds[order]
    sizes = askers.bincount(minlength=len(floor))
    ranks = torch.arange(len(askers), device=floor.device) - (sizes.cumsum(0) - sizes)[askers]
    kept = (ranks < count).nonzero()[:, 0]
    best = Candidates(picks.new_full((len(floor), count), -1), floor[:, None].repeat(1, count))
    best.picks[askers[kept], ranks[kept]] = picks[kept]
    # A tile that was under way when the floor rose brings lower ones, but others went unlisted.
    best.bounds[askers[kept], ranks[kept]] = bounds[kept].maximum(floor[askers[kept]])
    return best
