"""On a GPU: the encoders alone, with random weights, and exact search as a share of their time."""

from functools import partial

import numpy as np
import open_clip
import torch

from benchmarks.bench import ROWS, seconds
from benchmarks.parts.exact import K, blocks_of
from raykb.encoders.models import ImageModel
from raykb.encoders.torch_runtime import encoder_for
from raykb.search import exact

BATCH = 256  # As the pipelines hand images to a GPU.


def plain(tower, planes):
    with torch.inference_mode(), torch.autocast("cuda"):
        return torch.nn.functional.normalize(tower(planes.cuda())).cpu()


def measure(bench):
    if bench.device != "cuda":
        return  # The part `images` times a CPU's encoders from end to end.
    bench.figure("GPU", torch.cuda.get_device_name())
    pixels = np.random.default_rng(0).integers(0, 256, (BATCH, 224, 224, 3), np.uint8)
    planes = torch.randn(BATCH, 3, 224, 224).pin_memory()
    for name in ("ViT-B-32", "ViT-L-14"):
        tower = open_clip.create_model(f"{name}-quickgelu").visual.eval().requires_grad_(False)
        model = ImageModel(tower, (0.5,) * 3, (0.25,) * 3)
        actions = {p: partial(encoder_for(model, p, "cuda"), pixels) for p in ("float", "fast")}
        actions["plain"] = partial(plain, tower, planes)
        for action in actions.values():
            action()  # The first call sets the GPU up.
        each = {kind: 1000 * seconds(action, 9) / BATCH for kind, action in actions.items()}
        for kind in ("float", "fast"):
            what = f"{name}, {kind}, an image"
            bench.compare(what, each[kind], "open_clip under autocast", each["plain"], "ms")

    # ViT-L/14's vectors have 768 numbers. There are no real ones here, so these are random.
    drawn = torch.nn.functional.normalize(torch.randn(ROWS + 1000, 768, device="cuda"))
    blocks = blocks_of(drawn[:ROWS].half().cpu().numpy(), "cuda")
    search = partial(exact.search, blocks, drawn[ROWS:].cpu().numpy(), K)
    search()
    time = seconds(search, 9)
    shares = " and ".join(f"{time / each[kind]:.1%} in {kind}" for kind in ("float", "fast"))
    bench.figure(
        "Exact search of 1.28 million × 768, of ViT-L/14's time", f"{time:.3g} ms: {shares}"
    )
