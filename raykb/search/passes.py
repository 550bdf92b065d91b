"""Quick scores of every sample, each with a proven limit on how far below the cosine it can be."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raykb.search.blocks import Block, Tile, repay_compiling
from raykb.search.threads import spread


def rounding_of(queries: torch.Tensor) -> float:
    """The most by which float32 can miss a product of unit vectors of that length."""
    return 2 * (queries.shape[1] + 4) * float(np.finfo(np.float32).eps)


class Pass(abc.ABC):
    rows = 2**12  # Of a tile.
    is_fine = True  # Its margin is float32's rounding, so it tells nearly all samples apart.

    def __init__(self, queries: torch.Tensor) -> None:
        self.queries = queries  # Of unit length, in float32.
        self.over: Any = map if queries.is_cuda else spread
        self._margins = queries.new_full((len(queries),), rounding_of(queries))

    @abc.abstractmethod
    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores [rows, queries], and for each query what to add to be sure to reach the cosine."""


def quickest(blocks: Sequence[Block], queries: int, fine: bool = False) -> type[Pass]:
    if not repay_compiling(blocks):
        return Float
    return Streaming if queries < 6 else Float if fine else Integer


class Float(Pass):
    """By the library's float32 product."""

    def __init__(self, queries: torch.Tensor) -> None:
        super().__init__(queries)
        self.rows *= 16 if queries.is_cuda else 1

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        vectors = tile.vectors()
        scores = self.queries.new_empty(len(vectors), len(self.queries))
        step = self.rows if scores.is_cuda else 512  # What is widened should stay in the cache.
        for part, out in zip(vectors.split(step), scores.split(step), strict=True):
            torch.mm(part.float(), self.queries.T, out=out)
        return scores.mul_(tile.scales()[:, None]), self._margins


class Streaming(Pass):
    """For a few queries, which wait on memory: rows are widened as they are read."""

    rows = 2**16

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        from raykb.search import kernels

        scores = torch.empty(len(tile.scales()), len(self.queries))
        kernels.float_products(tile.bits(), self.queries.numpy(), scores.numpy())
        return scores.mul_(tile.scales()[:, None]), self._margins


class Integer(Pass):
    """In 16-bit integers. Rows are rounded anew for each batch, so this takes no memory."""

    is_fine = False

    def __init__(self, queries: torch.Tensor) -> None:
        from raykb.search import kernels

        super().__init__(queries)
        self.rows = 3 * 2**9 * max(1, 1024 // len(queries))
        self._panels = kernels.panels(queries.numpy())
        # Each number is off by half a step, and a unit row's add up to √dimension at most.
        sizes = queries.abs().sum(dim=1) + queries.shape[1] ** 0.5
        self._margins += 0.51 * sizes / kernels.STEPS

    def __call__(self, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
        from raykb.search import kernels

        scores = kernels.integer_products(tile.bits(), tile.scales().numpy(), self._panels)
        return torch.from_numpy(scores)[: len(tile.scales()), : len(self.queries)], self._margins
