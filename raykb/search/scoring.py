"""The final ranking of candidates: cosines in float64, with the same bits on any machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from raykb.search.blocks import Block, first_picks, worth_compiling
from raykb.search.neighbors import Neighbors, merge
from raykb.search.threads import thread_map

# Every float16 is a multiple of 2⁻²⁴. With queries on this grid every product and partial sum is a
# multiple of 2⁻⁵² below 2, so float64 never rounds, and the order of summation leaves no trace.
_GRID = 2.0**28
# How many numbers are multiplied at a time: by torch on a CPU, by the kernel, and on a GPU.
_NUMBERS, _KERNEL_NUMBERS, _GPU_NUMBERS = 2**18, 2**23, 2**26


@dataclass(frozen=True)
class ScaledQueries:
    """Queries scaled and rounded so that their products with stored vectors are exact."""

    vectors: torch.Tensor  # float64 [queries, dimension], on the grid, at most 1 long.
    lengths: torch.Tensor  # float64 [queries]

    @classmethod
    def of(cls, queries: np.ndarray, device: torch.device) -> "ScaledQueries":
        given = torch.from_numpy(np.array(queries, order="C")).to(device).double()
        # Scaling by a power of two changes no digit. A length just over 1 is left as it is.
        _, exponents = torch.frexp(torch.linalg.vector_norm(given, dim=1, keepdim=True) / 1.01)
        scales = torch.from_numpy(np.ldexp(_GRID, -exponents.cpu().numpy())).to(device)
        steps = given.mul_(scales).round_()
        squares = steps.long().square_().sum(dim=1).cpu().numpy()  # Whole numbers, so exact.
        return cls(steps.div_(_GRID), torch.from_numpy(np.sqrt(squares) / _GRID).to(device))

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, index: slice | torch.Tensor) -> "ScaledQueries":
        return ScaledQueries(self.vectors[index], self.lengths[index])

    def units(self) -> torch.Tensor:
        return (self.vectors / self.lengths[:, None]).float()


def _by_block(blocks: Sequence[Block], picks: np.ndarray) -> Iterator[tuple[Block, slice, int]]:
    """For ascending picks: each block that has some, which those are, and its first pick."""
    firsts = first_picks(blocks)
    edges = picks.searchsorted(firsts).tolist()
    for number in np.flatnonzero(np.diff(edges)).tolist():
        yield blocks[number], slice(edges[number], edges[number + 1]), int(firsts[number])


def cosines(blocks: Sequence[Block], queries: ScaledQueries, picks: torch.Tensor) -> torch.Tensor:
    """The cosine of each query with its picks, both [queries, candidates]. -1 gets -inf."""
    per_query = picks.shape[1] * queries.vectors.shape[1]
    if worth_compiling(blocks):
        score, step = _by_kernel, max(1, _KERNEL_NUMBERS // per_query)
    else:
        score, step = (
            _by_gathering,
            max(1, (_GPU_NUMBERS if picks.is_cuda else _NUMBERS) // per_query),
        )
    parts = [slice(start, start + step) for start in range(0, len(picks), step)]
    map_parts: Any = map if picks.is_cuda or len(parts) == 1 else thread_map
    scored = map_parts(
        lambda part: score(blocks, queries.vectors[part], picks[part].clamp(min=0)), parts
    )
    return (torch.cat(list(scored)) / queries.lengths[:, None]).masked_fill_(picks < 0, -np.inf)


def _by_gathering(
    blocks: Sequence[Block], queries: torch.Tensor, picks: torch.Tensor
) -> torch.Tensor:
    distinct, places = picks.unique(return_inverse=True)
    owned = [
        (b.matrix, distinct[own] - first)
        for b, own, first in _by_block(blocks, distinct.cpu().numpy())
    ]
    vectors = torch.cat([matrix.vectors.index_select(0, rows) for matrix, rows in owned])
    lengths = torch.cat([matrix.lengths.index_select(0, rows) for matrix, rows in owned])
    stored = vectors.index_select(0, places.flatten()).float().double().unflatten(0, picks.shape)
    return (queries[:, None] @ stored.mT)[:, 0] / lengths[places]


def _by_kernel(blocks: Sequence[Block], queries: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
    from raykb.search import kernels

    flat = picks.numpy().ravel()
    order, scores = flat.argsort(), np.empty(len(flat))
    ascending, query_numbers = flat[order], order // picks.shape[1]
    for block, own, first in _by_block(blocks, ascending):
        bits, rows = block.matrix.vectors.numpy().view(np.uint16), ascending[own] - first
        products = kernels.paired_products(bits, rows, queries.numpy(), query_numbers[own])
        scores[order[own]] = products / block.matrix.lengths.numpy()[rows]
    return torch.from_numpy(scores).view(picks.shape)


def nearest(
    blocks: Sequence[Block], picks: torch.Tensor, cosines: torch.Tensor, k: int
) -> Neighbors:
    """The k best of each query's candidates, with their ids and labels."""
    distances, order = (1 - cosines).clamp_(min=0).sort(dim=1)
    within = (distances <= distances[:, k - 1 : k]) & distances.isfinite()
    tied = max(k, int(within.sum(dim=1).max()))  # All that tie with the kth stay, for ids to order.
    best = picks.gather(1, order[:, :tied]).clamp_(min=0)
    distinct, places = (each.cpu().numpy() for each in best.unique(return_inverse=True))
    parts = []  # A query with too few candidates gets any sample, at an infinite distance.
    for block, own, first in _by_block(blocks, distinct):
        rows = distinct[own] - first
        if not block.is_whole:
            rows = block.positions.searchsorted(rows).clip(max=len(block) - 1)
        parts.append(block.samples.take(pa.array(rows)))
    samples = pa.concat_batches(parts)
    # Widening the ids' bytes to NumPy's characters is many times as fast as making strings.
    digits = np.frombuffer(samples["id"].buffers()[2], np.uint8, 32 * len(samples))
    ids, nearest_distances = digits.astype(np.uint32).view("U32"), distances[:, :tied].cpu().numpy()
    if tied > 2 * k:  # Thousands may be tied, and numbers sort much faster than ids do.
        chosen = np.lexsort((ids.argsort().argsort()[places], nearest_distances), axis=1)[:, :k]
        places = np.take_along_axis(places, chosen, axis=1)
        nearest_distances = np.take_along_axis(nearest_distances, chosen, axis=1)
    found = Neighbors(
        ids[places],
        nearest_distances,
        *(samples[name].to_numpy(False)[places] for name in ("label", "uri", "meta", "row")),
    )
    return merge([found], k)
