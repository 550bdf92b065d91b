"""Samples as a shard holds them: float16 vectors, in the GPU's memory if it has room."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from raykb import gpus

_GPU_SHARE = 0.5  # Vectors may fill this much of a GPU. The rest is for encoders and scores.
_LEAST_NUMBERS_TO_COMPILE = 2**24  # Samples × dimension.


@dataclass(frozen=True, eq=False)
class Matrix:
    vectors: torch.Tensor  # float16 [rows, dimension]
    lengths: torch.Tensor  # float64 [rows]. Rounding to float16 moves a length slightly from 1.
    length_error: float  # The most by which a length differs from 1.
    scales: torch.Tensor  # float32 [rows]: 1 / length.
    key: object = field(default_factory=object)  # Names it without keeping it in memory.

    @functools.cached_property
    def rows(self) -> int:
        return len(self.vectors)

    @classmethod
    def of(cls, vectors: np.ndarray, device: str = "cpu") -> "Matrix":
        tensor = torch.from_numpy(vectors).to(device)
        squares = torch.empty(len(vectors), dtype=torch.float64, device=device)
        # Small tiles write into one output. Large temporaries between small results would
        # fragment the heap.
        step = 256 if device == "cpu" else 2**14
        for tile, out in zip(tensor.split(step), squares.split(step), strict=True):
            torch.sum(tile.float().square_(), dim=1, dtype=torch.float64, out=out)  # Exact.
        # NumPy takes the root for any device, as not every library rounds it correctly.
        lengths = np.sqrt(squares.cpu().numpy())
        length_error = float(abs(lengths - 1).max(initial=0))
        on_device = torch.from_numpy(lengths).to(device)
        return cls(tensor, on_device, length_error, scales=on_device.reciprocal().float())


def device_for(size: int) -> str:
    """The GPU if it has room for that many more bytes of vectors, or else the CPU."""
    if gpus.has_gpu():
        free, total = torch.cuda.mem_get_info()
        spare = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if free + spare - size > (1 - _GPU_SHARE) * total:
            return "cuda"
    return "cpu"


@dataclass(frozen=True)
class Block:
    """The samples whose vectors are in one matrix."""

    matrix: Matrix
    positions: np.ndarray  # The matrix rows that are samples, ascending. The rest were removed.
    samples: pa.RecordBatch  # For each of those: id, label, uri, meta, row.

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_whole(self) -> bool:
        return len(self) == self.matrix.rows

    @functools.cached_property
    def removed_rows(self) -> torch.Tensor:
        """The matrix rows that are no longer samples."""
        gone = np.ones(len(self.matrix.vectors), bool)
        gone[self.positions] = False
        return torch.from_numpy(np.flatnonzero(gone)).to(self.matrix.vectors.device)

    def where(self, chosen: np.ndarray) -> "Block":
        """The samples for which a mask [samples] is true. The matrix is shared, not copied."""
        return Block(self.matrix, self.positions[chosen], self.samples.filter(chosen))

    def vectors(self, numbers: np.ndarray | slice) -> np.ndarray:
        """The vectors of some samples, by their numbers within this block."""
        rows = torch.from_numpy(self.positions[numbers]).to(self.matrix.vectors.device)
        return self.matrix.vectors.index_select(0, rows).cpu().numpy()

    @property
    def nbytes(self) -> int:
        arrays = (
            self.matrix.vectors,
            self.matrix.lengths,
            self.matrix.scales,
            self.positions,
            self.samples,
        )
        return int(sum(array.nbytes for array in arrays))


def worth_compiling(blocks: Sequence[Block]) -> bool:
    """Whether the blocks are large enough for the CPU kernels, which cost a second and 180 MB."""
    on_cpu = not blocks[0].matrix.vectors.is_cuda
    return (
        on_cpu
        and sum(map(len, blocks)) * blocks[0].matrix.vectors.shape[1] >= _LEAST_NUMBERS_TO_COMPILE
    )


def first_picks(blocks: Sequence[Block]) -> np.ndarray:
    """[blocks + 1]: the pick of each block's first row, and last the number of all rows."""
    return np.cumsum([0, *(block.matrix.rows for block in blocks)])


class Tile(NamedTuple):
    """Some rows of a matrix, which are scored in one go."""

    matrix: Matrix
    rows: slice | torch.Tensor
    first: int  # The pick of the matrix's first row.
    removed_rows: torch.Tensor | None = None  # Counted from the start of the tile.

    def vectors(self) -> torch.Tensor:
        if isinstance(self.rows, slice):
            return self.matrix.vectors[self.rows]
        return self.matrix.vectors.index_select(0, self.rows)

    def picks(self, numbers: torch.Tensor) -> torch.Tensor:
        """Turns row numbers within this tile into picks."""
        if isinstance(self.rows, slice):
            return numbers + (self.first + self.rows.start)
        return self.rows[numbers] + self.first

    def bits(self) -> np.ndarray:
        """The vectors as uint16, for Numba, which has no float16."""
        return self.vectors().numpy().view(np.uint16)

    def scales(self) -> torch.Tensor:
        return self.matrix.scales[self.rows]


def tiles(blocks: Sequence[Block], size: int, stride: int = 1) -> Iterator[Tile]:
    """Tiles of up to `size` rows, which cover all samples, or one in every `stride`."""
    for block, first in zip(blocks, first_picks(blocks).tolist(), strict=False):
        matrix, device, rows = block.matrix, block.matrix.vectors.device, len(block.matrix.vectors)
        if stride > 1 or 2 * len(block) < rows:  # So few rows count that copying them pays.
            for some in torch.from_numpy(block.positions[::stride].copy()).to(device).split(size):
                yield Tile(matrix, some, first)
            continue
        for start in range(0, rows, size):
            removed_rows = None
            if not block.is_whole:
                removed_rows = (
                    block.removed_rows[
                        (block.removed_rows >= start) & (block.removed_rows < start + size)
                    ]
                    - start
                )
            yield Tile(matrix, slice(start, min(start + size, rows)), first, removed_rows)
