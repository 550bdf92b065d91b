"""Choosing the samples that a quick pass ranks first, without sorting all of its scores."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from raykb.search.blocks import Block, Tile, tiles
from raykb.search.passes import QuickPass

_GROUP = 16  # Rows in a group. They are looked at only if their best score is high enough.
_FEW_QUERIES, _FEW_ROWS = 16, 4096  # Up to these, sorting all scores is as quick.
_STRIDE = 61  # Between sampled rows. A prime, so that no usual order of rows is in step with it.
_MOST_SAMPLED = 2**15


class Candidates(NamedTuple):
    """[queries, count], the most promising first. A query with fewer has picks of -1."""

    picks: torch.Tensor
    bounds: (
        torch.Tensor
    )  # Neither that candidate, a later one nor an unlisted sample is above this.


class _Hits(NamedTuple):
    """Pairs of a query and a sample whose score is above that query's floor. Each is [pairs]."""

    query_numbers: torch.Tensor
    picks: torch.Tensor
    bounds: torch.Tensor


def choose(blocks: Sequence[Block], quick_pass: QuickPass, count: int) -> Candidates:
    """For each query, the `count` samples that have the highest bounds on their cosine."""
    total, queries = sum(map(len, blocks)), len(quick_pass.queries)
    if queries <= _FEW_QUERIES or total <= max(_FEW_ROWS, 8 * count):
        return _by_sorting(tiles(blocks, quick_pass.tile_rows), quick_pass, count)
    # A subset of the rows gives each query a floor: a score that enough of all rows will reach.
    stride = max(min(_STRIDE, total // (4 * count)), total // _MOST_SAMPLED)
    expected = count / stride
    rank = math.ceil(expected + 3 * math.sqrt(expected) + 1)
    floor = _by_sorting(tiles(blocks, quick_pass.tile_rows, stride), quick_pass, rank).bounds[:, -1]

    hits: list[_Hits] = []
    hit_count = 0

    def hits_in(tile: Tile) -> _Hits:
        return _above(floor, tile, quick_pass)  # Reads the latest floor, which may rise below.

    for found in quick_pass.map_tiles(hits_in, tiles(blocks, quick_pass.tile_rows)):
        hits.append(found)
        hit_count += len(found.picks)
        if hit_count > 8 * stride * rank * queries:
            # The subset was unlike the rest, and its floor too low. Keep the best, and raise it.
            best = _best(hits, floor, count)
            query_numbers, ranks = (best.picks >= 0).nonzero(as_tuple=True)
            hits = [
                _Hits(
                    query_numbers,
                    best.picks[query_numbers, ranks],
                    best.bounds[query_numbers, ranks],
                )
            ]
            floor, hit_count = best.bounds[:, -1], len(query_numbers)
    return _best(hits, floor, count)


def _scored(tile: Tile, quick_pass: QuickPass) -> tuple[torch.Tensor, torch.Tensor]:
    scores, margins = quick_pass(tile)
    if tile.removed_rows is not None:
        scores.index_fill_(0, tile.removed_rows, -math.inf)
    return scores, margins


def _by_sorting(parts: Iterable[Tile], quick_pass: QuickPass, count: int) -> Candidates:
    def best_of(tile: Tile) -> Candidates:
        scores, margins = _scored(tile, quick_pass)
        top, numbers = scores.T.contiguous().topk(min(count, len(scores)), sorted=False)
        return Candidates(tile.picks(numbers), top + margins[:, None])

    picks, bounds = (
        torch.cat(each, dim=1) for each in zip(*quick_pass.map_tiles(best_of, parts), strict=True)
    )
    bounds, order = bounds.topk(min(count, bounds.shape[1]))
    return Candidates(picks.gather(1, order), bounds)


def _above(floor: torch.Tensor, tile: Tile, quick_pass: QuickPass) -> _Hits:
    scores, margins = _scored(tile, quick_pass)
    spare = -len(scores) % _GROUP
    if spare:
        scores = torch.nn.functional.pad(scores, (0, 0, 0, spare), value=-math.inf)
    grouped, least = scores.unflatten(0, (-1, _GROUP)), floor - margins
    groups, query_numbers = (grouped.amax(dim=1) > least).nonzero(as_tuple=True)
    members = grouped[groups, :, query_numbers]
    hits, offsets = (members > least[query_numbers, None]).nonzero(as_tuple=True)
    query_numbers, picks = query_numbers[hits], tile.picks(groups[hits] * _GROUP + offsets)
    return _Hits(query_numbers, picks, members[hits, offsets] + margins[query_numbers])


def _best(hits: Sequence[_Hits], floor: torch.Tensor, count: int) -> Candidates:
    query_numbers, picks, bounds = (torch.cat(column) for column in zip(*hits, strict=True))
    # Sorts by query and then by falling bound. One key of whole numbers is the quickest to sort.
    order = (query_numbers * 2**40 - (bounds.double() * 2**36).long()).argsort()
    query_numbers, picks, bounds = query_numbers[order], picks[order], bounds[order]
    sizes = query_numbers.bincount(minlength=len(floor))
    ranks = (
        torch.arange(len(query_numbers), device=floor.device)
        - (sizes.cumsum(0) - sizes)[query_numbers]
    )
    kept = (ranks < count).nonzero()[:, 0]
    best = Candidates(picks.new_full((len(floor), count), -1), floor[:, None].repeat(1, count))
    best.picks[query_numbers[kept], ranks[kept]] = picks[kept]
    # A tile that was being scored when the floor rose brings hits below it. Other samples below
    # the floor went unlisted, so no bound may be lower than the floor.
    best.bounds[query_numbers[kept], ranks[kept]] = bounds[kept].maximum(floor[query_numbers[kept]])
    return best
