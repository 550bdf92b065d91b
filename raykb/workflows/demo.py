"""`demo`: a bank, its accuracy and a report, from class folders or from handwritten digits."""

import csv
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from raykb import sources
from raykb.analysis import output_kinds, overwriting
from raykb.api import Bank
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.io.storage import PathLike
from raykb.progress import Progress, silent
from raykb.records import Record
from raykb.sources.walking import walk

_IMAGES = 600  # About half a minute of encoding on two cores.
_HELD_OUT = 5  # One image in this many is a query.


def demo(
    folder: PathLike | None = None, *, out: PathLike = "raykb-demo", progress: Progress = silent
) -> dict[str, Any]:
    """Stores four fifths of up to 600 images, classifies the rest, and writes into `out`.

    Args:
        folder: Your own class folders. Without one the demo uses handwritten digits, which need
            the `demo` extra.
        out: A local folder for the bank and the report.
        progress: Called with a stage's name, the items done and their total.

    Returns:
        The fields of `Bank.eval`, the number of stored `samples`, and the paths of the `bank`,
        the `report` and an `example` query.
    """
    out_folder = storage.local_folder(out, "--out")
    report = overwriting.check(out_folder / "report.html", output_kinds.REPORT)
    with storage.writing_to(str(out_folder)):
        source = storage.resolve(_write_digits(out_folder / "digits") if folder is None else folder)
    stored, queries = _split(_images_by_label(source, ignored=out_folder if folder else None))
    out_folder.mkdir(parents=True, exist_ok=True)
    bank = Bank(_unused_bank_path(out_folder), engine="local", progress=progress)
    with tempfile.TemporaryDirectory() as scratch:
        added = bank.add(_write_manifest(Path(scratch, "stored.csv"), stored))
        scores = bank.eval(_write_manifest(Path(scratch, "queries.csv"), queries), report=report)
    return scores.to_dict() | {
        "samples": added.added,
        "bank": bank.address,
        "report": report,
        "example": queries[0][0],
    }


def _unused_bank_path(out_folder: Path) -> Path:
    """A path for a new bank. An earlier demo's may have been added to, so it is left alone."""
    path, number = out_folder / "bank", 1
    while Snapshot.find(str(path)):
        number += 1
        path = out_folder / f"bank-{number}"
    return path


def _write_digits(folder: Path) -> Path:
    """The 8×8 digits of Alpaydin and Kaynak (UCI, CC BY 4.0), which scikit-learn ships."""
    try:
        from sklearn.datasets import load_digits
    except ModuleNotFoundError:
        raise RaykbError(
            "The demo's handwritten digits come with scikit-learn, which is not installed. "
            "Name your own class folders, or run: pip install 'raykb[demo]'"
        ) from None

    digits = load_digits()
    paths = [folder / str(label) / f"{n:04}.png" for n, label in enumerate(digits.target)]
    present = (Path(file.address) for file, _ in walk(str(folder))) if folder.is_dir() else ()
    if folder.is_file() or set(present) - set(paths):
        raise RaykbError(f"{folder} holds files that are not the demo's. Name another --out.")
    for path, ink in zip(paths, digits.images, strict=True):
        if not path.exists() or not path.stat().st_size:  # A full disk leaves an empty one.
            path.parent.mkdir(parents=True, exist_ok=True)
            paper = np.pad(255 - ink * (255 / 16), 1, constant_values=255).astype(np.uint8)
            Image.fromarray(paper).resize((40, 40), Image.Resampling.BICUBIC).save(path)
    return folder


def _images_by_label(source: str, *, ignored: Path | None) -> dict[str, list[str]]:
    """The uris of each class, but for those under `ignored`, where the demo itself writes."""
    [entry] = sources.locate([source])
    classes = defaultdict(list)
    for item in sources.listing(entry, sources.SourceOptions(suggested_command="raykb demo")):
        if isinstance(item, Record) and not (
            ignored and ignored in Path(item.location.uri).parents
        ):
            classes[item.location.label].append(item.location.uri)
    if sum(len(uris) > 1 for uris in classes.values()) < 2:
        raise RaykbError(f"{source} needs two or more class folders, with two or more images each.")
    return classes


def _split(classes: dict[str, list[str]]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Random images of each class to store, and others to query, each as a uri and a label."""
    stored, queries = [], []
    generator = random.Random(0)
    for label, uris in classes.items():
        chosen = generator.sample(uris, min(len(uris), max(_HELD_OUT, _IMAGES // len(classes))))
        held_out = max(1, len(chosen) // _HELD_OUT) if len(chosen) > 1 else 0
        queries += [(uri, label) for uri in chosen[:held_out]]
        stored += [(uri, label) for uri in chosen[held_out:]]
    return stored, queries


def _write_manifest(path: Path, rows: list[tuple[str, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return path
