"""Stored models rest on every name and number here, so a change to one needs a new format."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch.nn.functional import conv2d

import raykb
from raykb.patches.recipe import Recipe

ENTRIES, WIDTH = 10, 4


def write_format_1(file, head):
    random = np.random.default_rng(0)

    def drawn(*shape):
        return torch.from_numpy(random.standard_normal(shape, np.float32))

    first, last = {"linear": (1, 6), "hidden": (3, 7)}[head]
    tensors = {
        "dictionary.patches": torch.from_numpy(random.integers(0, 256, (ENTRIES, 3, 6, 6), "u1")),
        "dictionary.mean": 0.5 + drawn(108) / 10,
        "dictionary.whitener": torch.diag(1 + drawn(108).abs()),
        "head.rates": 0.4 + drawn(2 * ENTRIES) / 10,
        "head.spreads": 0.1 + drawn(2 * ENTRIES).abs(),
        "head.first": drawn(WIDTH, first, first, 2 * ENTRIES),
        "head.last": drawn(2, WIDTH, last, last),
        "head.bias": drawn(2),
    }
    recipe = {"side": 32, "patch": 6, "entries": ENTRIES, "whiten": True, "head": head}
    recipe |= {"width": WIDTH, "epochs": None, "mirror": False, "fit": "crop", "seed": 0}
    facts = {"format": 1, "recipe": recipe, "classes": {"hat": 5, "shoe": 7}, "calibrated": True}
    safetensors.torch.save_file(tensors, file, {"raykb.patches": json.dumps(facts)})
    return {name.partition(".")[2]: each.double() for name, each in tensors.items()}


def plain_scores(pixels, stored, head):
    def whitened(patches):
        return (patches.flatten(-3).double() / 255 - stored["mean"]) @ stored["whitener"]

    places = whitened(torch.from_numpy(pixels).unfold(0, 6, 1).unfold(1, 6, 1))
    entries = 0.3 * whitened(stored["patches"])
    ranks = [torch.cdist(places, each).argsort().argsort() for each in (entries, -entries)]
    marks = (torch.cat(ranks, dim=2) < 0.4 * ENTRIES).double()
    pooling = torch.from_numpy(Recipe(head=head).pooling()).double()  # Has a test of its own.
    pooling /= pooling.sum(dim=1, keepdim=True)
    cells = torch.einsum("iy,jx,yxc->ijc", pooling, pooling, marks)
    planes = ((cells - stored["rates"]) / stored["spreads"]).permute(2, 0, 1)
    mixed = conv2d(planes, stored["first"].permute(0, 3, 1, 2))
    last = stored["last"] / stored["last"].shape[-1]
    return conv2d(mixed.relu() if head == "hidden" else mixed, last, stored["bias"]).mean((1, 2))


@pytest.mark.parametrize("head", ["linear", "hidden"])
def test_a_file_of_format_1_keeps_its_scores(head, tmp_path):
    stored = write_format_1(tmp_path / "model", head)
    pixels = np.random.default_rng(1).integers(0, 256, (32, 32, 3), np.uint8)
    [answer] = raykb.PatchModel(tmp_path / "model").classify(Image.fromarray(pixels))
    hat, shoe = plain_scores(pixels, stored, head).tolist()
    assert answer.scores == pytest.approx({"hat": hat, "shoe": shoe}, abs=1e-4)
