"""`add` on 12-megapixel JPEGs, and how much decoding them small changes their vectors."""

import io
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.parts.images import added, plain_loop
from raykb import encoders
from raykb.io import images

COUNT, DIFFERENT = 600, 20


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
    fingerprint = encoders.describe("clip-vit-b32")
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
        plain, megabytes = plain_loop(folder.parent, Path(name)), np.mean([*map(len, photos)]) / 1e6
        for precision in ("fast", "float"):
            what = (
                f"add --precision {precision}, {COUNT} JPEGs of 12 megapixels ({megabytes:.1f} MB)"
            )
            time = added(folder.parent, Path(name, precision), precision)
            bench.compare(what, time, "a plain open_clip loop", plain, "s")
