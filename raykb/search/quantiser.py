"""What an index learns once: a projection, the centers of its lists, and 4-bit codes, by FAISS."""

import io
import math
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

_MOST_DIMENSIONS = 512
# A center of fewer samples could give one of them away, and would outlast its purge.
_LEAST_MEMBERS = 8
_SAMPLES_A_LIST, _LEAST_SAMPLES = 40, 20_000


def lists_for(rows: int) -> int:
    """How many lists an index of that many rows has: the power of two nearest their root."""
    return 2 ** round(math.log2(rows) / 2)


def samples_for(rows: int) -> int:
    """How many samples such an index is trained on."""
    return max(_LEAST_SAMPLES, _SAMPLES_A_LIST * lists_for(rows))


@dataclass(frozen=True)
class Quantiser:
    mean: np.ndarray  # [dimension]
    projection: np.ndarray  # [dimension, kept]: principal components, rotated to vary alike.
    centers: np.ndarray  # [lists, kept]
    codebook: np.ndarray  # [kept / 2, 16, 2]

    @classmethod
    def train(cls, vectors: np.ndarray, lists: int) -> "Quantiser":
        dimension = vectors.shape[1]
        kept = min(_MOST_DIMENSIONS, math.ceil(dimension * 3 / 16) * 4)
        mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        centered = vectors - mean
        main = np.linalg.eigh(centered.T @ centered)[1][:, -kept:]
        mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((kept, kept)))[0]
        projection = (main @ mixing[: main.shape[1]]).astype(np.float32)
        projected = centered @ projection

        means = faiss.Kmeans(kept, lists, niter=10, min_points_per_centroid=1)
        means.train(projected)
        nearest = means.assign(projected)[1]
        sizes, sums = np.bincount(nearest, minlength=lists), np.zeros((lists, kept), np.float32)
        np.add.at(sums, nearest, projected)
        centers = (sums / sizes.clip(min=1)[:, None])[sizes >= _LEAST_MEMBERS].astype(np.float32)
        codes = faiss.ProductQuantizer(kept, kept // 2, 4)
        codes.train(projected)
        codebook = faiss.vector_to_array(codes.centroids).reshape(-1, 16, 2)
        return cls(mean, projection, centers, codebook)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Quantiser":
        return cls(**np.load(io.BytesIO(data)))

    @property
    def code_size(self) -> int:
        return math.ceil((len(self.centers) - 1).bit_length() / 8) + len(self.codebook) // 2

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors.astype(np.float32) - self.mean) @ self.projection

    def empty_index(self) -> Any:
        lists, kept = self.centers.shape
        coarse = faiss.IndexFlatL2(kept)
        coarse.add(self.centers)
        index = faiss.IndexIVFPQ(coarse, kept, lists, kept // 2, 4)
        # Coding the vectors themselves needs one look-up table for each query. Coding residuals
        # would need one for each list.
        index.by_residual, index.is_trained = False, True
        faiss.copy_array_to_vector(self.codebook.ravel(), index.pq.centroids)
        return index

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        """uint8 [rows, bytes]: the number of each one's list, and then its code."""
        index = self.empty_index()
        parts = (vectors[start : start + 8192] for start in range(0, len(vectors), 8192))
        return np.concatenate([index.sa_encode(self.project(part)) for part in parts])
