"""`add` on large and on few JPEGs, and how much decoding one small changes its vector."""

import io
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.parts.images import beside_plain_loops
from raykb import encoders
from raykb.io import images

COUNT, DIFFERENT = 200, 20


def large_photos(folder):
    """Photos enlarged and given a sensor's grain, and mosaics, which have detail in every pixel."""
    files, generator = sorted(folder.glob("*/*")), np.random.default_rng(0)
    for number in range(DIFFERENT):
        across, canvas = (1, 8)[number % 2], Image.new("RGB", (4000, 3000))
        width, height = 4000 // across, 3000 // across
        for place, file in enumerate(random.Random(number).sample(files, across**2)):
            part = Image.open(file).convert("RGB").resize((width, height))
            canvas.paste(part, (place % across * width, place // across * height))
        grainy = np.asarray(canvas) + generator.integers(-4, 5, (3000, 4000, 1), np.int16)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(
            buffer := io.BytesIO(), "JPEG", quality=92
        )
        yield buffer.getvalue()


def measure(bench):
    photos = list(large_photos(bench.data / "clothing/train"))
    fingerprint = encoders.describe(encoders.DEFAULT, precision="float")
    encode = encoders.load(fingerprint)
    small, whole = (
        encode(np.stack([fingerprint.pixels(images.decode(data, draft)) for data in photos]))
        for draft in (fingerprint.draft, 0)
    )
    cosines = (small * whole).sum(axis=1)
    what = "Cosine of a JPEG decoded small to the full decode: least, mean"
    bench.figure(what, f"{cosines.min():.4f}, {cosines.mean():.4f}")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "photos/class")).mkdir(parents=True)
        for number in range(COUNT):  # Bytes after its end make each file a new one.
            (folder / f"{number}.jpg").write_bytes(photos[number % DIFFERENT] + bytes(number))
        megabytes = np.mean([*map(len, photos)]) / 1e6
        what = f"add, {COUNT} JPEGs of 12 megapixels ({megabytes:.1f} MB)"
        beside_plain_loops(bench, what, folder.parent)
    for encoder in (encoders.DEFAULT, "siglip2-b16"):
        what = f"add, 200 web photos, {encoder}"
        beside_plain_loops(bench, what, bench.data / "clothing/train", encoder)
