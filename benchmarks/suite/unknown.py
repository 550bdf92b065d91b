"""Default settings on CIFAR-100's first 50 training and 20 test images of each class: accuracy,
calibration, and how many images `unknown` catches when a fifth of the classes is left out.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import raykb
from benchmarks.suite import sets
from benchmarks.suite.trials import Encoded, banks_of
from raykb.encoders import DEFAULT


def bank_of(data, stored, folder):
    bank = raykb.Bank(folder / "bank", engine="local")
    bank.add(data.write(stored, data.classes, folder / "stored.parquet"))
    return bank


def measure(data):
    with tempfile.TemporaryDirectory() as scratch:
        queries = data.write(data.test, data.classes, Path(scratch, "queries.parquet"))
        scores = bank_of(data, data.train, Path(scratch)).eval(queries)
    print(
        f"Accuracy {scores.accuracy:.2%}, calibration error {scores.calibration_error:.3f}, "
        f"{scores.unknown_rate:.1%} marked unknown"
    )
    marked = []
    for seed in range(5):
        left_out = np.random.default_rng(seed).permutation(len(data.classes))[::5]
        with tempfile.TemporaryDirectory() as scratch:
            bank = bank_of(data, data.train[~np.isin(data.train.labels, left_out)], Path(scratch))
            unknown = np.array([answer.unknown for answer in bank.classify(data.test.vectors)])
        is_new = np.isin(data.test.labels, left_out)
        marked.append((unknown[is_new].mean(), unknown[~is_new].mean()))
        print("Fifth {}: {:.1%} of left-out, {:.1%} of known marked".format(seed + 1, *marked[-1]))
    print("Mean: {:.1%} of left-out, {:.1%} of known marked".format(*np.mean(marked, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="a folder with cifar-100")
    parser.add_argument("--work", type=Path, default=Path("raykb-work/suite"))
    given = parser.parse_args()
    work = given.work.resolve()
    train = sets.write(sets.in_folders(given.sets / "cifar-100/train", 50), work / "cifar-50/train")
    _, test = sets.prepared("cifar-100", given.sets, work)
    measure(Encoded.of([train, test], banks_of(DEFAULT, "fast", work)))


if __name__ == "__main__":
    main()
