"""Finds the training and the test source in a public data set, as it is downloaded."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from raykb.errors import RaykbError
from raykb.io import storage


class Splits(NamedTuple):
    train: Path
    test: Path
    class_names: Path | None = None

    @property
    def are_vectors(self) -> bool:
        return self.train.suffix == ".parquet" and "vector" in pq.read_schema(self.train).names


def find(root: Path, scratch: Path) -> Splits:
    """Recognises the layout at `root`. What `add` can't read is converted into `scratch`."""
    root = root.resolve()
    for binary in (root, root / "stl10_binary"):
        if (binary / "train_X.bin").exists():
            return Splits(_stl_10(binary, "train", scratch), _stl_10(binary, "test", scratch))
    if (root / "train.parquet").exists() and (root / "test.parquet").exists():
        return Splits(root / "train.parquet", root / "test.parquet")

    synsets = root / "LOC_synset_mapping.txt"
    names = synsets if synsets.exists() else None
    for images in (root, root / "ILSVRC/Data/CLS-LOC"):
        if not (images / "train").is_dir():
            continue
        for test in (images / "val", images / "test"):
            if test.is_dir() and any(entry.is_dir() for entry in test.iterdir()):
                return Splits(images / "train", test, names)
        if (solution := root / "LOC_val_solution.csv").exists():
            return Splits(images / "train", _imagenet_val(solution, images / "val", scratch), names)
    raise RaykbError(
        f"{root} is in no known layout. It needs class folders in train/ and in test/ or val/, "
        "train.parquet and test.parquet, STL-10's .bin files, or ImageNet's LOC_val_solution.csv."
    )


def _stl_10(folder: Path, split: str, scratch: Path) -> Path:
    target = scratch / f"{split}.parquet"
    if not target.exists():
        names = (folder / "class_names.txt").read_text().split()
        labels = [names[n - 1] for n in np.fromfile(folder / f"{split}_y.bin", np.uint8)]
        # Stored by channel, and column by column.
        planes = np.fromfile(folder / f"{split}_X.bin", np.uint8).reshape(-1, 3, 96, 96)
        files = [_png(each.transpose(2, 1, 0)) for each in planes]
        with storage.replacing(str(target)) as path:
            pq.write_table(pa.table({"image": files, "label": labels}), path, row_group_size=256)
    return target


def _png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def _imagenet_val(solution: Path, images: Path, scratch: Path) -> Path:
    rows = csv.DictReader(io.StringIO(storage.read_text(str(solution))))
    labelled = [(images / f"{r['ImageId']}.JPEG", r["PredictionString"].split()[0]) for r in rows]
    target = scratch / "val.csv"
    with storage.replacing(str(target)) as path, path.open("w") as file:
        csv.writer(file).writerows([("path", "label"), *labelled])
    return target


def real_labels(file: Path, synsets: list[str]) -> dict[str, list[str]]:
    """ImageNet-ReaL's real.json: the right classes of each validation image, by its name."""
    lists = json.loads(storage.read_text(str(file.resolve())))
    return {
        f"ILSVRC2012_val_{number:08}": [synsets[index] for index in indexes]
        for number, indexes in enumerate(lists, 1)
    }


def listed_names(file: Path) -> set[str]:
    """The file names, without folder or suffix, that start the lines of a list."""
    lines = storage.read_text(str(file.resolve())).replace(",", " ").splitlines()
    return {Path(line.split()[0]).stem for line in lines if line.strip()}
