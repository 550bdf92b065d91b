"""Small inputs for tests, and an independent search to check against."""

import contextlib
import io
import itertools
import json
import os
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import raykb
from raykb import encoders, ids
from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.io import images

COLORS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
_clock = itertools.count(1_700_000_000)


def picture(color="red", seed=0, size=(24, 24), format="PNG"):
    """The bytes of a noisy patch of a named or RGB color. Each seed gives other bytes."""
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    buffer = io.BytesIO()
    Image.fromarray((noise + COLORS.get(color, color)).astype(np.uint8)).save(buffer, format)
    return buffer.getvalue()


def put(path, data):
    """Writes a file with a new time, however coarse the file system's clock is."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    os.utime(path, (now := next(_clock), now))
    return path


def class_folders(root, each=4, first_seed=0):
    for color in COLORS:
        for seed in range(first_seed, first_seed + each):
            put(root / color / f"{seed:04}.png", picture(color, seed))
    return root


def vector_file(path, vectors, labels=None, first=0, **columns):
    vectors = np.asarray(vectors, np.float32)
    numbers = range(first, first + len(vectors))
    table = {
        "path": [f"v{number}" for number in numbers],
        "label": labels or [f"c{number % 5}" for number in numbers],
        "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
    }
    pq.write_table(pa.table(table | columns), path)
    return path


def random_vectors(rows, dimension=8, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dimension), np.float32)


def samples(bank):
    tables = Snapshot.open(bank.address).scan(schema.FACTS.names)
    return [sample for table in tables for sample in schema.samples_of(table)]


def stored_vectors(bank):
    snapshot = Snapshot.open(bank.address)
    table = pa.concat_tables(snapshot.scan(["id", snapshot.vector.name]))
    return table["id"].to_pylist(), np.stack(table[snapshot.vector.name].to_numpy())


def watched(bank, stage, done, action):
    """The same bank, with an action that runs once when a job reaches that point."""
    actions = [action]

    def progress(now, so_far=0, total=None):
        if (now, so_far) == (stage, done) and actions:
            actions.pop()()

    return raykb.Bank(bank.address, engine="local", progress=progress)


def labels_by_name(bank):
    """Each sample's label, by the last two parts of its uri."""
    return {"/".join(s.locations[0].uri.split("/")[-2:]): s.label for s in samples(bank)}


def counts(tally):
    """The outcomes of an add that are not zero."""
    names = "added unchanged relabelled replaced moved duplicates overridden pruned".split()
    found = {name: getattr(tally, name) for name in names}
    found |= {"conflicts": len(tally.conflicts), "rejected": len(tally.rejected)}
    return {name: number for name, number in found.items() if number}


def brute_force(names, vectors, query, k):
    """The k nearest as (distance, id), one pair at a time."""
    query = query.astype(np.float64)
    pairs = [
        (1 - vector @ query / np.linalg.norm(vector) / np.linalg.norm(query), id_)
        for id_, vector in zip(names, vectors.astype(np.float64), strict=True)
    ]
    return sorted(pairs, key=lambda pair: (round(pair[0], 13), pair[1]))[:k]


def tar_file(path, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return put(path, buffer.getvalue())


def hugging_face_file(path):
    """Three red and two blue pictures, in the layout of the `datasets` library."""
    names, labels = ["red", "blue"], [0, 1, 0, 1, 0]
    images = [
        {"bytes": picture(names[label], 100 + seed), "path": f"{names[label]}{seed}.png"}
        for seed, label in enumerate(labels)
    ]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"image": images, "label": labels}, metadata=metadata)
    pq.write_table(table, path, row_group_size=2)
    return path


def assert_encoded_by(bank, encoder, files):
    """The bank holds, for each of these image files, the vector that this encoder gives it."""
    fingerprint = encoders.describe(encoder)
    pixels = np.stack([fingerprint.pixels(images.decode(data)) for data in files])
    stored = dict(zip(*stored_vectors(bank), strict=True))
    found = np.stack([stored[ids.of(data)] for data in files])
    np.testing.assert_allclose(found, encoders.load(fingerprint)(pixels), atol=1e-3)


def clusters(each, classes=6, seed=0, noise=1.0, dimension=24):
    """Vectors and labels of overlapping classes. The classes are the same for every seed."""
    centers = random_vectors(classes, dimension, seed=1234) * 0.5 + 1
    numbers = np.repeat(np.arange(classes), each)
    vectors = centers[numbers] + noise * random_vectors(len(numbers), dimension, seed)
    return vectors, [f"c{number}" for number in numbers]


def vector_bank(folder, vectors, labels, **columns):
    folder.mkdir(exist_ok=True)
    bank = raykb.Bank(folder / "bank", engine="local")
    bank.add(vector_file(folder / "bank.parquet", vectors, labels, **columns), encoder="none")
    return bank


def marked(label, seed, corner=None):
    """A PNG of blotches, whose class is a 7×7 cross, ring or stripes somewhere in it."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[-3:4, -3:4]
    shapes = {"cross": x * y == 0, "ring": np.hypot(x, y).round() == 3, "stripes": (x + y) % 4 < 2}
    blotches = Image.fromarray(random.integers(60, 200, (6, 6, 3), np.uint8)).resize((32, 32))
    pixels = (blotches + random.integers(-8, 8, (32, 32, 3))).astype(np.uint8)
    top, left = corner or random.integers(3, 23, size=2)
    pixels[top : top + 7, left : left + 7] = 255 * shapes[label][..., None]
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def marked_folders(root, each, first_seed=0):
    seeds = itertools.count(first_seed)
    for label in ("cross", "ring", "stripes"):
        for seed in itertools.islice(seeds, each):
            put(root / label / f"{seed}.png", marked(label, seed))
    return root


def tiny_model(folder, seed=0, channels=32):
    """Saves a small random encoder, and returns its name."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(seed)
    arguments = {"channels": (8, 8, 8, channels)}
    model = timm.create_model("test_resnet", **arguments)
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0}
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return f"timm:local-dir:{folder}"


@contextlib.contextmanager
def bytes_from_ray():
    """Collects the size of each object that this process takes from Ray."""
    from ray._private.worker import global_worker

    sizes, deserialize = [], global_worker.deserialize_objects

    def counting(objects, *arguments, **options):
        sizes.extend(len(each.data) for each in objects if each.data is not None)
        return deserialize(objects, *arguments, **options)

    with mock.patch.object(global_worker, "deserialize_objects", counting):
        yield sizes
