"""What a job on Ray costs its driver for each further row: processor time, and bytes received.

Each job runs once with a few rows and once with many, after a first run that starts the workers.
The images and the encoder are tiny, so that two cores can get through enough of them.
"""

import argparse
import contextlib
import functools
import io
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import raykb
from raykb.batches import batched
from raykb.execution import runtime
from raykb.execution.engines import Engines
from raykb.execution.executor import WEIGHT, WorkList
from raykb.execution.steps import ModelStep
from raykb.vectors import for_storage, to_arrow
from tests.makers import bytes_from_ray, tiny_model

FEW = 32
CLASSES = 100


class Cost(NamedTuple):
    rows: int
    seconds: float
    processor_seconds: float
    bytes_received: int


def cost_of(rows, job):
    """Bytes are those of Ray's objects that this process opened, and all that it read."""
    me = psutil.Process()
    with bytes_from_ray() as sizes:
        before = time.perf_counter(), time.process_time(), me.io_counters().read_chars
        job()
        after = time.perf_counter(), time.process_time(), me.io_counters().read_chars
    seconds, processor_seconds, read = np.subtract(after, before)
    return Cost(rows, seconds, processor_seconds, read + sum(sizes))


def write_vectors(path, rows, seed):
    generator = np.random.default_rng(seed)
    centers = np.random.default_rng(0).standard_normal((CLASSES, 512), "f4")
    schema = pa.schema({"path": "string", "label": "string", "vector": pa.list_(pa.float16(), 512)})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for numbers in batched(range(rows), 10_000):
            # As in real vectors, a few directions hold most of the variance.
            noise = generator.standard_normal((len(numbers), 512), "f4") / np.arange(1, 513) ** 0.5
            vectors = for_storage(centers[np.array(numbers) % CLASSES] + 10 * noise)
            paths = [f"class-{n % CLASSES}/image-{seed}-{n}.jpg" for n in numbers]
            labels = [f"class-{n % CLASSES}" for n in numbers]
            writer.write_table(pa.table([paths, labels, to_arrow(vectors)], schema=schema))
    return path


def pictures(rows, seed):
    generator = np.random.default_rng(seed)
    for number in range(rows):
        file = io.BytesIO()
        Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).save(file, "BMP")
        yield f"class-{number % CLASSES}", file.getvalue()


def write_parquet_images(path, rows, seed):
    labels, images = zip(*pictures(rows, seed), strict=True)
    pq.write_table(pa.table({"image": images, "label": labels}), path, row_group_size=100)
    return path


def write_folder(path, rows, seed):
    for number, (label, image) in enumerate(pictures(rows, seed)):
        (path / label).mkdir(parents=True, exist_ok=True)
        (path / label / f"{number}.bmp").write_bytes(image)
    return path


def adding(write, encoder, many, scratch):
    for seed, rows in enumerate((FEW, FEW, many)):
        source = write(scratch / f"source-{seed}.parquet", rows, seed)
        bank = raykb.Bank(scratch / f"bank-{seed}", engine="ray")

        def add(bank=bank, source=source, rows=rows):
            assert bank.add(source, encoder=encoder).added == rows

        yield cost_of(rows, add)


def classifying(many, scratch):
    bank = raykb.Bank(scratch / "bank", engine="ray")
    bank.add(write_vectors(scratch / "bank.parquet", 1000, seed=9), encoder="none")
    for seed, rows in enumerate((FEW, FEW, many)):
        queries = write_vectors(scratch / f"queries-{seed}.parquet", rows, seed)

        def classify(queries=queries, rows=rows):
            result = bank.classify_to_folder(queries, scratch / "answers", vote="majority")
            assert result.answered == rows

        yield cost_of(rows, classify)


def indexing(many, scratch):
    for seed, rows in enumerate((5000, 5000, many)):
        address = scratch / f"bank-{seed}"
        source = write_vectors(scratch / "source.parquet", rows, seed)
        raykb.Bank(address, engine="ray").add(source, encoder="none")

        def index(address=address, rows=rows):
            assert raykb.Bank(address, engine="ray").index().indexed > 0.99 * rows

        yield cost_of(rows, index)


class Wait(ModelStep):
    def __init__(self, seconds):
        self.seconds = seconds

    def start(self, threads):
        pass

    def __call__(self, batch):
        time.sleep(self.seconds)
        yield batch


def cost_of_waiting():
    """The share of a core that Ray Data's scheduler takes while a job of one row makes it wait."""

    def wait(seconds):
        with Engines("ray").start([]) as executor:
            work = WorkList(executor.share(pa.table({WEIGHT: [1.0]})), rows=1, weight=1)
            assert len(list(executor.run([work], [Wait(seconds)], weight_bytes=1))) == 1

    _, short, long = (cost_of(1, functools.partial(wait, seconds)) for seconds in (0, 0, 30))
    return (long.processor_seconds - short.processor_seconds) / (long.seconds - short.seconds)


def jobs(encoder, scale):
    vectors, images = round(1_000_000 * scale), round(400_000 * scale)
    return {
        "vectors": lambda scratch: adding(write_vectors, "none", vectors, scratch),
        "parquet": lambda scratch: adding(write_parquet_images, encoder, images, scratch),
        "folder": lambda scratch: adding(write_folder, encoder, images, scratch),
        "classify": lambda scratch: classifying(vectors // 2, scratch),
        "index": lambda scratch: indexing(vectors, scratch),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(jobs("", 1)))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        encoder = tiny_model(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(runtime.connected())
        waiting = cost_of_waiting()
        print(f"A driver that only waits for a job takes {waiting:.1%} of a core.")
        print("| Job | Rows | Seconds | Driver's µs a row | Without the waiting | Bytes a row |")
        for name, job in jobs(encoder, given.scale).items():
            if name in (given.only or [name]):
                with tempfile.TemporaryDirectory() as scratch:
                    _, few, many = job(Path(scratch))
                rows, seconds, processor_seconds, received = np.subtract(many, few)
                # `index` runs plain tasks, and so has no scheduler that costs time by the second.
                net = processor_seconds - (0 if name == "index" else waiting * seconds)
                times = (f"{1e6 * each / rows:.1f}" for each in (processor_seconds, net))
                each = " | ".join([*times, f"{received / rows:.0f}"])
                print(f"| {name} | {many.rows:,} | {many.seconds:.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
