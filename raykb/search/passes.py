"""Quick scores of every sample, each with a proven limit on how far below the cosine it can be."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raykb.search.blocks import Block, Tile, worth_compiling
from raykb.search.threads import thread_map


def rounding_error(queries: torch.Tensor) -> float:
    """The most by which float32 can miss a product of unit vectors of that length."""
    return 2 * (queries.shape[1] + 4) * float(np.finfo(np.float32).eps)


class QuickPass(abc.ABC):
    """Scores a batch of queries against one tile after another."""

    tile_rows = 2**12
    is_precise = True  # Its margin is only float32's rounding, which few samples are within.

    def __init__(self, queries: torch.Tensor) -> None:
        self.queries = queries  # float32 [queries, dimension], of unit length.
        self.map_tiles: Any = map if queries.is_cuda else thread_map
        self._margins = queries.new_full((len(queries),), rounding_error(queries))

    @abc.abstractmethod
    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores [rows, queries] and margins [queries]. No cosine is above its score + margin."""


def choose_pass(blocks: Sequence[Block], queries: int, *, precise: bool = False) -> type[QuickPass]:
    """The quickest pass for that many queries."""
    if not worth_compiling(blocks):
        return FloatPass
    if queries < 6:
        return StreamingPass
    return FloatPass if precise else IntegerPass


class FloatPass(QuickPass):
    """Uses torch's float32 matrix product."""

    def __init__(self, queries: torch.Tensor) -> None:
        super().__init__(queries)
        self.tile_rows *= 16 if queries.is_cuda else 1

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        vectors = tile.vectors()
        scores = self.queries.new_empty(len(vectors), len(self.queries))
        step = self.tile_rows if scores.is_cuda else 512  # So the float32 copy fits the cache.
        for part, out in zip(vectors.split(step), scores.split(step), strict=True):
            torch.mm(part.float(), self.queries.T, out=out)
        return scores.mul_(tile.scales()[:, None]), self._margins


class StreamingPass(QuickPass):
    """For a few queries, where memory sets the speed. Rows become float32 as they are read."""

    tile_rows = 2**16

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        from raykb.search import kernels

        scores = torch.empty(len(tile.scales()), len(self.queries))
        kernels.float_products(tile.bits(), self.queries.numpy(), scores.numpy())
        return scores.mul_(tile.scales()[:, None]), self._margins


class IntegerPass(QuickPass):
    """In 16-bit integers. Rows are rounded anew for each batch, so this takes no memory."""

    is_precise = False

    def __init__(self, queries: torch.Tensor) -> None:
        from raykb.search import kernels

        super().__init__(queries)
        self.tile_rows = 3 * 2**9 * max(1, 1024 // len(queries))
        self._panels = kernels.panels(queries.numpy())
        # Each number is off by up to half a step, and the sizes of a unit row's numbers add up
        # to √dimension at most.
        sizes = queries.abs().sum(dim=1) + queries.shape[1] ** 0.5
        self._margins += 0.51 * sizes / kernels.STEPS

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        from raykb.search import kernels

        scores = kernels.integer_products(tile.bits(), tile.scales().numpy(), self._panels)
        return torch.from_numpy(scores)[: len(tile.scales()), : len(self.queries)], self._margins
