import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykb.patches import dictionary as module
from raykb.patches import kernels
from raykb.patches.dictionary import Dictionary, Marker, whitening
from raykb.patches.recipe import Recipe


def noise(count, side, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8)


def marks_by_distance(dictionary, image):
    """[y, x, channels], from each patch's whitened distance to each entry and its negative."""
    size, mean, whitener = dictionary.patches.shape[-1], dictionary.mean, dictionary.whitener
    patches = torch.from_numpy(image).unfold(0, size, 1).unfold(1, size, 1).flatten(2)
    whitened, halves = ((patches / 255 - mean) @ whitener).double(), []
    for sign in (1, -1):
        distances = (whitened[:, :, None] - sign * dictionary.entries()).norm(dim=3)
        halves.append(distances.argsort().argsort() < dictionary.nearest)
    return torch.cat(halves, dim=2).numpy().astype(int)


@pytest.mark.parametrize("rows_at_once", [1, 4, 100])
@pytest.mark.parametrize(("side", "patch", "head"), [(32, 6, "linear"), (17, 4, "hidden")])
def test_counts_are_the_pooled_nearest_entries(side, patch, head, rows_at_once, monkeypatch):
    monkeypatch.setitem(module._PRODUCTS_AT_ONCE, "cpu", rows_at_once * side * 25)
    recipe, images = Recipe(side, patch, 25, head=head), noise(3, side)
    dictionary, pooling = Dictionary.drawn_from(images, recipe), recipe.pooling()
    counts = Marker(dictionary)(images, pooling, pooling).numpy()
    for image, own in zip(images, counts, strict=True):
        marks = marks_by_distance(dictionary, image)
        assert (own == np.einsum("iy,jx,yxc->ijc", pooling, pooling, marks, optimize=True)).all()


@given(
    st.lists(st.sampled_from([0.0, 1.0]) | st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60),
    st.floats(0, 1),
)
def test_any_values_give_the_largest_with_their_ties(values, share):
    products, count = np.float32(values), max(1, int(share * len(values)))
    one, out = np.ones((1, 1), np.int16), np.zeros((1, 1, 2, len(values)), np.int16)
    kernels.pool_nearest(products[None, None], np.zeros_like(products), count, one, one, out)
    ordered = np.sort(products)
    assert (out[0, 0] == [products >= ordered[-count], products <= ordered[count - 1]]).all()


def test_counts_of_a_large_image_do_not_overflow():
    recipe, blank = Recipe(300, 2, 8), np.zeros((1, 300, 300, 3), np.uint8)
    pooling = recipe.pooling()
    counts = Marker(Dictionary.drawn_from(noise(1, 8), recipe))(blank, pooling, pooling)
    assert counts.max() == int(pooling.sum(axis=1).max()) ** 2 > 2**15


def test_pooling_is_the_published_one_at_the_published_size():
    line = torch.eye(27)[:, None]
    pool = torch.nn.functional.avg_pool1d
    assert (pool(line, 3, 2)[:, 0].T * 3).round().tolist() == Recipe(
        head="hidden"
    ).pooling().tolist()
    cells = pool(torch.nn.functional.pad(line, (0, 2)), 5, 3)
    assert (pool(cells, 4, 1)[:, 0].T * 20).round().tolist() == Recipe().pooling().tolist()


def test_whitened_rows_are_uncorrelated():
    rows = np.random.default_rng(0).integers(0, 64, (5000, 4)).cumsum(axis=1).astype(np.uint8)
    mean, whitener = whitening(rows, ridge=0)
    whitened = (torch.from_numpy(rows) / 255 - mean) @ whitener
    assert np.cov(whitened.T) == pytest.approx(np.eye(4), abs=0.01)


def test_a_plain_background_gives_one_entry():
    images = np.full((20, 32, 32, 3), 255, np.uint8)
    images[:, :4, :4] = noise(20, 4)
    patches = Dictionary.drawn_from(images, Recipe(entries=100)).patches.flatten(1)
    assert len(patches.unique(dim=0)) == len(patches) == 100
