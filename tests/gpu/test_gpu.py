"""These need no Ray, Lance or weights, so they also run on a bare GPU host, with --noconftest."""

import io

import numpy as np
import pyarrow as pa
import pytest
import timm
import torch

from raykb.encoders import models
from raykb.encoders.torch_runtime import encoder_for
from raykb.patches.dictionary import Dictionary, Marker
from raykb.patches.examples import Examples
from raykb.patches.model import Model
from raykb.patches.recipe import Recipe
from raykb.patches.training import Training
from raykb.search.blocks import Block, Matrix, device_for
from raykb.shards.data import ShardData
from raykb.vectors import for_storage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def contents(vectors, devices):
    blocks = []
    for rows, device in zip(
        np.array_split(np.arange(len(vectors)), len(devices)), devices, strict=True
    ):
        names = [f"{row:032x}" for row in rows]
        samples = pa.record_batch(
            dict.fromkeys(("id", "label", "uri", "meta"), names) | {"row": rows}
        )
        block = Block(Matrix.of(vectors[rows], device), np.arange(len(rows)), samples)
        blocks.append(block.where(rows % 7 > 0))
    return ShardData(blocks, vectors.shape[1])


@pytest.mark.parametrize(("count", "k", "spread"), [(1, 10, 1), (300, 200, 1), (40, 10, 0.001)])
def test_a_gpu_finds_what_a_cpu_does_to_the_last_bit(count, k, spread):
    drawn = 1 + spread * np.random.default_rng(0).standard_normal((90_000, 256), np.float32)
    vectors, queries = for_storage(drawn[np.arange(150_000) % 80_000]), drawn[-count:]
    expected = contents(vectors, ["cpu"]).search(queries, k, None)
    for devices in (["cuda"] * 3, ["cuda", "cpu"]):
        held = contents(vectors, devices)
        found = held.search(queries, k, None)
        assert found.ids.tolist() == expected.ids.tolist()
        assert found.distances.tolist() == expected.distances.tolist()
        rows = np.unique(found.rows)
        assert (held.vectors(rows)[1] == vectors[rows]).all()


def test_vectors_go_to_the_gpu_while_it_has_room():
    assert (device_for(10**6), device_for(torch.cuda.mem_get_info()[1] * 2 // 3)) == ("cuda", "cpu")


@pytest.mark.parametrize("precision", ["float", "fast"])
def test_half_precision_agrees_with_float32_in_any_batch(precision):
    torch.manual_seed(0)
    tower = timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=64, depth=3)
    model = models.ImageModel(tower, (0.5,) * 3, (0.25,) * 3).eval().requires_grad_(False)
    pixels = np.random.default_rng(0).integers(0, 256, (150, 64, 64, 3), np.uint8)
    expected = encoder_for(model, "float", "cpu")(pixels)
    encode = encoder_for(model, precision, "cuda")
    together = encode(pixels)
    assert (together * expected).sum(axis=1).min() > 0.9999
    tolerance = 0 if precision == "fast" else 1e-3
    assert encode(pixels[70:71]) == pytest.approx(together[70:71], abs=tolerance, rel=0)


def test_a_gpu_marks_the_patches_that_a_cpu_does():
    images = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
    dictionary, pooling = Dictionary.drawn_from(images, Recipe()), Recipe().pooling()
    cpu, gpu = (Marker(dictionary.to(d))(images, pooling, pooling).cpu() for d in ("cpu", "cuda"))
    assert (cpu != gpu).double().mean() < 1e-3  # Rounding decides between near ties.


@pytest.mark.parametrize("head", ["linear", "hidden"])
def test_a_patch_model_from_a_gpu_is_right_on_a_cpu(head):
    pixels, numbers = (
        np.random.default_rng(0).integers(0, 200, (400, 32, 32, 3), np.uint8),
        np.arange(400),
    )
    pixels[1::2, 8:20:2, 8:20] = 255
    examples = Examples(pixels, numbers, numbers % 2, {"plain": 200, "striped": 200})
    model, right = Training(
        examples, Recipe(entries=256, head=head, width=32, epochs=4), "cuda"
    ).run()
    assert right.mean() > 0.95
    loaded = Model.read(io.BytesIO(model.to_bytes()), "model")
    assert loaded.scores(pixels[:8]).numpy() == pytest.approx(
        model.scores(pixels[:8]).numpy(), abs=0.05
    )
