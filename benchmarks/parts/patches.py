"""Marking and pooling the nearest patches, beside a plain conv2d, topk and average pooling."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, conv2d

from benchmarks.bench import seconds
from raykb.io import images
from raykb.patches.dictionary import Dictionary, Marker
from raykb.patches.recipe import Recipe

BATCH = 8  # Of the plain way on a CPU, where each image takes tens of megabytes.


def plain(dictionary, pixels):
    filters, biases = dictionary.convolution()
    halves, counts = dictionary.entries().square().sum(dim=1) / 2, []
    for batch in torch.from_numpy(pixels).to(filters).split(BATCH if filters.is_cpu else 128):
        products = conv2d(batch.permute(0, 3, 1, 2), filters, biases).permute(0, 2, 3, 1)
        both = torch.stack([products, -products], dim=3) - halves
        nearest = both.topk(dictionary.nearest, sorted=False).indices
        marks = torch.zeros_like(both).scatter_(4, nearest, 1).flatten(3).permute(0, 3, 1, 2)
        cells = avg_pool2d(marks, 5, 3, ceil_mode=True, divisor_override=1)
        counts.append(avg_pool2d(cells, 4, 1, divisor_override=1).permute(0, 2, 3, 1))
    return torch.cat(counts)


def measure(bench):
    files = sorted(bench.some_images("train", 256).glob("*/*"))
    pixels = np.stack([images.decode(file.read_bytes()) for file in files])
    recipe = Recipe()
    dictionary, pooling = Dictionary.drawn_from(pixels, recipe).to(bench.device), recipe.pooling()
    ways = (lambda: Marker(dictionary)(pixels, pooling, pooling), lambda: plain(dictionary, pixels))
    ours, theirs = (way() for way in ways)
    same = (ours == theirs).double().mean()
    bench.figure("Counts of nearest patches that equal the plain way's", f"{same:.4%}")
    times = [1000 * seconds(lambda way=way: way().max().item()) / len(pixels) for way in ways]
    bench.compare(
        "The nearest of 2,048 patches, an image", times[0], "conv2d + topk", times[1], "ms"
    )
