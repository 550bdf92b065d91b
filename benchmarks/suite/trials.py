"""One encoder's vectors of one set, and the accuracy of banks that are drawn from them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raykb
from benchmarks.suite import sets
from raykb import vectors
from raykb.bank.class_texts import ClassTexts
from raykb.bank.snapshot import Snapshot
from raykb.encoders import DEFAULT, onnx_runtime
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.pipelines.classify import ClassifyOptions
from raykb.workflows.scratch_banks import ScratchBanks, queries_of, sharded_bank_of


@dataclass(frozen=True)
class Split:
    vectors: np.ndarray
    labels: np.ndarray  # The numbers of the classes.

    def __getitem__(self, chosen):
        return Split(self.vectors[chosen], self.labels[chosen])

    def accuracy(self, answers):
        """Balanced, in percent."""
        right = np.asarray(answers) == self.labels
        return 100 * fmean(right[self.labels == each].mean() for each in np.unique(self.labels))


@dataclass(frozen=True)
class Encoded:
    fingerprint: Fingerprint
    classes: list[str]
    texts: ClassTexts
    train: Split
    test: Split

    @classmethod
    def of(cls, folders, banks: ScratchBanks):
        """Encodes the training and the test folder, unless an earlier run has."""
        train, test = (banks.encode(f"{f.parent.name}-{f.name}", f) for f in folders)
        classes = sorted(train.info()["labels"])

        def split(bank):
            records = sorted(queries_of(bank), key=lambda record: record.location.uri)
            labels = [classes.index(record.location.label) for record in records]
            return Split(np.array([each.vector for each in records], np.float32), np.array(labels))

        return cls(train.fingerprint, classes, ClassTexts.of(train), split(train), split(test))

    def draw(self, each, seed):
        """So many training images of each class, and all the others."""
        generator, chosen = np.random.default_rng(seed), np.zeros(len(self.train.labels), bool)
        for number in range(len(self.classes)):
            members = np.flatnonzero(self.train.labels == number)
            chosen[generator.permutation(members)[:each]] = True
        return self.train[chosen], self.train[~chosen]

    def write(self, split, names, file):
        """A file of vectors that `add` takes, in which the classes have those names."""
        columns = {
            "path": [f"{number}.jpg" for number in range(len(split.labels))],
            "label": [names[number] for number in split.labels],
            "vector": vectors.to_arrow(split.vectors),
        }
        metadata = {FINGERPRINT_KEY: self.fingerprint.to_json()}
        pq.write_table(pa.table(columns, metadata=metadata), file)
        return file

    def accuracy(self, stored, names):
        """Of a new bank with those samples, under the default vote."""
        with tempfile.TemporaryDirectory() as scratch:
            bank = raykb.Bank(Path(scratch, "bank"), engine="local")
            bank.add(self.write(stored, names, Path(scratch, "stored.parquet")))
            snapshot = Snapshot.open(bank.address)
            voter = ClassifyOptions.of().voter(snapshot, sharded_bank_of(snapshot))
            verdicts = voter.verdicts(self.test.vectors)
        return self.test.accuracy([names.index(verdict.label) for verdict in verdicts])


def banks_of(encoder, precision, work, variant=""):
    folder = work / "encodings" / f"{encoder}-{precision}{variant}"
    return ScratchBanks(folder, encoder, engine="local", precision=precision)


def encoded_sets(encoder, precision, root, work, variant=""):
    banks = banks_of(encoder, precision, work, variant)
    return {name: Encoded.of(sets.prepared(name, root, work), banks) for name in sets.SETS}


def as_on_avx2(root, work):
    """The default encodings with the narrower weights of a CPU without VNNI, on any CPU."""
    with mock.patch.object(onnx_runtime, "weight_levels", return_value=64):
        return encoded_sets(DEFAULT, "fast", root, work, variant="-avx2")
