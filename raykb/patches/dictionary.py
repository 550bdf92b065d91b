"""Whitened patches drawn from the training images, and which of them lie nearest to others."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from raykb.patches import kernels
from raykb.patches.recipe import Recipe
from raykb.search.threads import thread_map

_RIDGE = 1e-3  # Keeps whitening from blowing up the faintest directions, which are noise.
_NEAREST_SHARE = 0.4  # The share of the entries that each position marks.
# An entry is its whitened patch times this. At full length a plain entry is near every patch and a
# vivid one near none, so half the marks never change. Stored models depend on this number and on
# the share above.
_LENGTH = 0.3
_WHITENING_PATCHES = 100_000
_PRODUCTS_AT_ONCE = {"cpu": 2**21, "cuda": 2**27}


def random_patches(images: np.ndarray, size: int, count: int, random: Any) -> np.ndarray:
    """Draws patches from uint8 [images, side, side, 3], as uint8 [count, 3 · size²]."""
    windows = sliding_window_view(images, (size, size), axis=(1, 2))
    places = random.integers(windows.shape[:3], size=(count, 3))
    return windows[tuple(places.T)].reshape(count, -1)


def principal_axes(rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """PCA of uint8 rows scaled to [0, 1]: the mean, the variances, and the axes as columns."""
    values = torch.from_numpy(rows) / 255
    mean = values.mean(dim=0)
    values -= mean
    variances, axes = torch.linalg.eigh((values.T @ values).double() / len(values))
    return mean, variances.clamp(min=0), axes


def whitening(rows: np.ndarray, ridge: float = _RIDGE) -> tuple[Tensor, Tensor]:
    """The mean of the rows, and the matrix (Σ + λI)^(−1/2) that whitens them."""
    mean, variances, axes = principal_axes(rows)
    return mean, ((axes * (variances + ridge).rsqrt()) @ axes.T).float()


class Dictionary(nn.Module):
    """The patches that images are compared with. Its channels are entries, then their negatives."""

    patches: Tensor  # uint8 [entries, 3, size, size], as they were in the images
    mean: Tensor
    whitener: Tensor

    def __init__(self, patches: Tensor, mean: Tensor, whitener: Tensor) -> None:
        super().__init__()
        self.register_buffer("patches", patches)
        self.register_buffer("mean", mean)
        self.register_buffer("whitener", whitener)

    @classmethod
    def drawn_from(cls, images: np.ndarray, recipe: Recipe) -> "Dictionary":
        count, size = max(_WHITENING_PATCHES, 2 * recipe.entries), recipe.patch
        drawn = random_patches(images, size, count, np.random.default_rng(recipe.seed))
        mean, whitener = whitening(drawn)
        # A plain background would fill the dictionary with one patch.
        distinct = list(dict.fromkeys(map(bytes, drawn)))[: recipe.entries]
        patches = torch.frombuffer(bytearray().join(distinct), dtype=torch.uint8)
        whitener = whitener if recipe.whiten else torch.eye(len(mean))
        return cls(patches.view(-1, 3, size, size), mean, whitener)

    @property
    def channels(self) -> int:
        return 2 * len(self.patches)

    @property
    def nearest(self) -> int:
        """How many entries each position marks, and as many negatives."""
        return max(1, int(_NEAREST_SHARE * len(self.patches)))

    def whitened(self, patches: Tensor) -> Tensor:
        return (patches.flatten(1) / 255 - self.mean) @ self.whitener

    def entries(self) -> Tensor:
        return _LENGTH * self.whitened(self.patches)

    def picture(self, channel: int) -> np.ndarray:
        """What a channel looks for: uint8 [size, size, 3]."""
        negative, entry = divmod(channel, len(self.patches))
        patch = self.patches[entry].float()
        if negative:
            patch = 2 * 255 * self.mean.view_as(patch) - patch
        return patch.clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()

    def convolution(self) -> tuple[Tensor, Tensor]:
        """The filters and biases that take pixels from 0 to 255 to products with the entries."""
        filters = self.entries() @ self.whitener
        return (filters / 255).view_as(self.patches), -filters @ self.mean


class Marker:
    """Counts each channel's marks in each cell of an image, on the dictionary's device.

    It can be pickled and sent to a worker.
    """

    def __init__(self, dictionary: Dictionary) -> None:
        self._filters, self._biases = dictionary.convolution()
        self._half_squares = dictionary.entries().square().sum(dim=1) / 2
        self._nearest = dictionary.nearest

    def __call__(
        self, pixels: np.ndarray, row_weights: np.ndarray, column_weights: np.ndarray
    ) -> Tensor:
        """From uint8 [images, height, width, 3] to integers [images, cells, cells, channels].

        Both weights are int16 [cells, positions]: how often a position counts in a cell.
        """
        largest_count = int(row_weights.sum(axis=1).max()) * int(column_weights.sum(axis=1).max())
        shape = len(pixels), len(row_weights), len(column_weights), 2, len(self._filters)
        dtype, device = torch.int16 if largest_count < 2**15 else torch.int32, self._filters.device
        counts, images = torch.zeros(shape, dtype=dtype, device=device), torch.tensor(pixels)
        if device.type == "cpu":
            pool = functools.partial(
                self._pool_on_cpu, row_weights=row_weights, column_weights=column_weights
            )
            list(thread_map(pool, zip(images, counts, strict=True)))
        else:
            self._pool_on_gpu(images.to(device), counts, row_weights, column_weights)
        return counts.flatten(3)

    def _products(
        self, images: Tensor, row_weights: np.ndarray
    ) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yields each patch's products with the entries, for as many rows at a time as fit.

        They are [images, rows, columns, entries], and come with the weights of those rows.
        """
        entries, _, size, _ = self._filters.shape
        patches = images.unfold(1, size, 1).unfold(2, size, 1)
        row_size = len(images) * patches.shape[2] * entries
        rows = max(1, _PRODUCTS_AT_ONCE[images.device.type] // row_size)
        for top in range(0, patches.shape[1], rows):
            # Not a convolution, which is slower on a CPU, and rounded to ten bits on a GPU.
            band = patches[:, top : top + rows].flatten(3).float()
            products = nn.functional.linear(band, self._filters.flatten(1), self._biases)
            yield products, row_weights[:, top : top + rows].copy()

    def _pool_on_cpu(
        self, job: tuple[Tensor, Tensor], row_weights: np.ndarray, column_weights: np.ndarray
    ) -> None:
        image, counts, half_squares = job[0], job[1].numpy(), self._half_squares.numpy()
        for products, weights in self._products(image[None], row_weights):
            kernels.pool_nearest(
                products[0].numpy(),
                half_squares,
                self._nearest,
                weights,
                column_weights.copy(),
                counts,
            )

    def _pool_on_gpu(
        self, images: Tensor, counts: Tensor, row_weights: np.ndarray, column_weights: np.ndarray
    ) -> None:
        for products, weights in self._products(images, row_weights):
            distances = self._half_squares + torch.stack([-products, products], dim=3)
            nearest = distances.topk(self._nearest, largest=False, sorted=False).values
            marks = (distances <= nearest.amax(dim=4, keepdim=True)).float()  # kthvalue is slower.
            rows, columns = (torch.tensor(each).to(marks) for each in (weights, column_weights))
            lines = torch.einsum("jx,nyxhe->nyjhe", columns, marks)
            counts += torch.einsum("iy,nyjhe->nijhe", rows, lines).round().to(counts)
