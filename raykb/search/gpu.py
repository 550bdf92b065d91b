"""The quick pass on a GPU: in float16, and in few steps, as starting one costs the most."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raykb.search.blocks import Block, first_picks
from raykb.search.candidates import Candidates
from raykb.search.passes import rounding_error

_GROUP = 64  # Rows in a group. They are looked at only if their best score is among the best.
_SHARE = 0.05  # Of the GPU's memory, for scores.


def choose(blocks: Sequence[Block], queries: torch.Tensor, count: int) -> Candidates:
    """As `candidates.choose`, for unit queries in float32 [queries, dimension]."""
    # Each block is padded to whole groups, which also keeps its product on the tensor cores.
    edges = np.cumsum([0, *(-(-len(block.matrix.vectors) // _GROUP) * _GROUP for block in blocks)])
    parts = queries.split(
        max(8, _bytes_for_scores(queries.device) // (2 * int(edges[-1])) // 8 * 8)
    )
    rows, scores = map(
        torch.cat, zip(*(_best(blocks, edges, p, count) for p in parts), strict=True)
    )

    firsts, shifts = torch.from_numpy(np.stack([edges, first_picks(blocks) - edges])).to(
        rows.device
    )
    picks = rows + shifts[torch.searchsorted(firsts, rows, right=True) - 1]
    query_error = torch.linalg.vector_norm(queries - queries.half().float(), dim=1, keepdim=True)
    length_error = max(block.matrix.length_error for block in blocks)
    # A score is rounded to float16 too, but only once it has been summed.
    return Candidates(
        picks, scores + (1.01 * query_error + (2.0**-11 + length_error + rounding_error(queries)))
    )


def _bytes_for_scores(device: torch.device) -> int:
    return int(_SHARE * torch.cuda.get_device_properties(device).total_memory)


def _best(
    blocks: Sequence[Block], edges: np.ndarray, queries: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each query's best rows, numbered with the padding, and their scores: [queries, count]."""
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    halves = torch.nn.functional.pad(queries.half(), (0, 0, 0, -len(queries) % 8)).T
    scores = halves.new_empty(edges[-1], halves.shape[1])
    for block, own in zip(blocks, scores.split(np.diff(edges).tolist()), strict=True):
        rows = len(block.matrix.vectors)
        torch.mm(block.matrix.vectors, halves, out=own[:rows])
        if rows < len(own):
            own[rows:] = -math.inf
        if not block.is_whole:
            own.index_fill_(0, block.removed_rows, -math.inf)
    grouped = scores.unflatten(0, (-1, _GROUP))
    maxima = grouped.amax(dim=1).T[: len(queries)].contiguous()
    groups = maxima.topk(min(count, len(grouped)), sorted=False).indices
    query_numbers = torch.arange(len(queries), device=queries.device)[:, None]
    best, places = grouped[groups, :, query_numbers].flatten(1).topk(count)
    return groups.gather(1, places // _GROUP) * _GROUP + places % _GROUP, best
