"""Samples as a shard holds them: float16 vectors, in the GPU's memory if it has room."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

_GPU_SHARE = 0.5  # Of its memory. The rest is for encoders and for scores.
_WORTH_COMPILING = 2**24  # Numbers.


@dataclass(frozen=True, eq=False)
class Matrix:
    vectors: torch.Tensor  # float16 [rows, dimension]
    lengths: torch.Tensor  # float64 [rows], as float16 misses unit length slightly,
    slack: float  # by at most this.
    scales: torch.Tensor  # 1 / length, in float32.
    key: object = field(default_factory=object)  # Stands for it, without keeping it in memory.

    @functools.cached_property
    def rows(self) -> int:
        return len(self.vectors)

    @classmethod
    def of(cls, vectors: np.ndarray, device: str = "cpu") -> "Matrix":
        tensor = torch.from_numpy(vectors).to(device)
        squares = torch.empty(len(vectors), dtype=torch.float64, device=device)
        # Small tiles and one output: large temporaries between small results would split the heap.
        step = 256 if device == "cpu" else 2**14
        for tile, out in zip(tensor.split(step), squares.split(step), strict=True):
            torch.sum(tile.float().square_(), dim=1, dtype=torch.float64, out=out)  # Exact.
        # By NumPy on any device, as not every library rounds a root correctly.
        lengths = np.sqrt(squares.cpu().numpy())
        held, slack = torch.from_numpy(lengths).to(device), float(abs(lengths - 1).max(initial=0))
        return cls(tensor, held, slack, held.reciprocal().float())


def device_for(size: int) -> str:
    """Where to hold that many more bytes."""
    if torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        spare = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if free + spare - size > (1 - _GPU_SHARE) * total:
            return "cuda"
    return "cpu"


@dataclass(frozen=True)
class Block:
    """Samples that are held together."""

    matrix: Matrix
    positions: np.ndarray  # The matrix rows that are samples, ascending. The rest were removed.
    samples: pa.RecordBatch  # For each of those: id, label, uri, meta, row.

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_whole(self) -> bool:
        return len(self) == self.matrix.rows

    @functools.cached_property
    def holes(self) -> torch.Tensor:
        """The matrix rows that are no samples."""
        gone = np.ones(len(self.matrix.vectors), bool)
        gone[self.positions] = False
        return torch.from_numpy(np.flatnonzero(gone)).to(self.matrix.vectors.device)

    def where(self, chosen: np.ndarray) -> "Block":
        return Block(self.matrix, self.positions[chosen], self.samples.filter(chosen))

    def vectors(self, numbers: np.ndarray | slice) -> np.ndarray:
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


def repay_compiling(blocks: Sequence[Block]) -> bool:
    """Whether these are enough for the CPU kernels, which cost a second and 180 MB to set up."""
    on_cpu = not blocks[0].matrix.vectors.is_cuda
    return on_cpu and sum(map(len, blocks)) * blocks[0].matrix.vectors.shape[1] >= _WORTH_COMPILING


def starts(blocks: Sequence[Block]) -> np.ndarray:
    """A *pick* counts matrix rows through all blocks. Each block's first, and then their number."""
    return np.cumsum([0, *(block.matrix.rows for block in blocks)])


class Tile(NamedTuple):
    matrix: Matrix
    rows: slice | torch.Tensor
    first: int  # The pick of the matrix's first row.
    holes: torch.Tensor | None = None  # Those of its rows that are no samples.

    def vectors(self) -> torch.Tensor:
        if isinstance(self.rows, slice):
            return self.matrix.vectors[self.rows]
        return self.matrix.vectors.index_select(0, self.rows)

    def picks(self, numbers: torch.Tensor) -> torch.Tensor:
        if isinstance(self.rows, slice):
            return numbers + (self.first + self.rows.start)
        return self.rows[numbers] + self.first

    def bits(self) -> np.ndarray:
        return self.vectors().numpy().view(np.uint16)

    def scales(self) -> torch.Tensor:
        return self.matrix.scales[self.rows]


def tiles(blocks: Sequence[Block], size: int, stride: int = 1) -> Iterator[Tile]:
    """All samples, or every so many."""
    for block, first in zip(blocks, starts(blocks).tolist(), strict=False):
        matrix, device, rows = block.matrix, block.matrix.vectors.device, len(block.matrix.vectors)
        if stride > 1 or 2 * len(block) < rows:  # Few enough to repay copying them together.
            for some in torch.from_numpy(block.positions[::stride].copy()).to(device).split(size):
                yield Tile(matrix, some, first)
            continue
        for start in range(0, rows, size):
            holes = None
            if not block.is_whole:
                holes = block.holes[(block.holes >= start) & (block.holes < start + size)] - start
            yield Tile(matrix, slice(start, min(start + size, rows)), first, holes)
