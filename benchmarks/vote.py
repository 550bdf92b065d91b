"""The default vote beside the majority vote on hard banks, with its calibration and `unknown`."""

import argparse
import itertools
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageEnhance

import raykb
from raykb.vectors import for_storage, from_arrow, to_arrow
from raykb.vote.verdicts import best_five, by_class

KS = (1, 3, 5, 10)


class Labelled:
    def __init__(self, vectors, labels):
        self.vectors, self.labels = vectors, np.asarray(labels)

    @classmethod
    def read(cls, file, column="label"):
        table = pq.read_table(file)
        return cls(from_arrow(table["vector"]), table[column].to_numpy())

    def __getitem__(self, rows):
        return Labelled(self.vectors[rows], self.labels[rows])

    def per_class(self, sizes):
        generator, names = np.random.default_rng(0), np.unique(self.labels)
        sizes = np.broadcast_to(sizes, len(names))
        members = (np.flatnonzero(self.labels == name) for name in generator.permutation(names))
        return self[
            np.concatenate(
                [generator.permutation(m)[:n] for m, n in zip(members, sizes, strict=True)]
            )
        ]

    def with_copies(self, distance):
        """Each vector and four noisy copies, about that far from it."""
        return self + self.copies(4, distance)

    def copies(self, count, distance):
        shape = (count, *self.vectors.shape)
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        copies = self.vectors + noise * np.float32(np.sqrt(2 * distance / shape[-1]))
        return Labelled(np.concatenate(copies), np.tile(self.labels, count))

    def __add__(self, other):
        return Labelled(np.r_[self.vectors, other.vectors], np.r_[self.labels, other.labels])


class Trial:
    def __init__(self, scratch):
        self._paths = (Path(scratch, str(number)) for number in itertools.count())

    def file(self, labelled):
        columns = {"label": labelled.labels, "vector": to_arrow(for_storage(labelled.vectors))}
        pq.write_table(pa.table(columns), file := next(self._paths).with_suffix(".parquet"))
        return file

    def bank(self, labelled):
        """Of bare vectors, so the classes' names have no say."""
        bank = raykb.Bank(next(self._paths), engine="local")
        bank.add(self.file(labelled), encoder="none")
        return bank

    def encoded(self, folder, encoder):
        bank = raykb.Bank(next(self._paths), engine="local")
        bank.add(folder, encoder=encoder, precision="float")
        bank.export(file := next(self._paths).with_suffix(".parquet"))
        return Labelled.read(file)

    def compare(self, name, train, test):
        bank = self.bank(train)
        ours, found = bank.eval(self.file(test)), bank.search(test.vectors, max(KS)).labels
        majority = {k: balanced(test.labels, [winner(row[:k]) for row in found]) for k in KS}
        k = max(majority, key=majority.get)
        error = "-" if ours.calibration_error is None else f"{ours.calibration_error:.3f}"
        print(
            f"| {name} | {len(train.labels):,} | {majority[k]:.2%} (k = {k}) "
            f"| {ours.balanced_accuracy:.2%} | {error} | {ours.unknown_rate:.1%} |",
            flush=True,
        )

    def leave_out(self, name, train, test, absent):
        bank = self.bank(train[~np.isin(train.labels, absent)])
        marked = np.array([answer.unknown for answer in bank.classify_each(test.vectors)])
        strange = np.isin(test.labels, absent)
        print(
            f"| {name} | {marked[~strange].mean():.1%} | {marked[strange].mean():.1%} |", flush=True
        )


def winner(labels):
    return next(iter(best_five(by_class(labels, np.ones(len(labels))))))


def balanced(truths, answers):
    return fmean((np.array(answers)[truths == name] == name).mean() for name in np.unique(truths))


def write_with_copies(folder, into):
    """Each photo, and four copies such as real collections have."""
    for file in folder.glob("*/*"):
        photo = Image.open(file).convert("RGB")
        wide, high = photo.size
        forms = [
            photo,
            photo.resize((wide * 3 // 4, high * 3 // 4)),
            photo.crop((wide // 25, high // 25, wide, high)),
            ImageEnhance.Brightness(photo).enhance(1.15),
            photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        ]
        (into / file.parent.name).mkdir(parents=True, exist_ok=True)
        for number, form in enumerate(forms):
            form.save(into / file.parent.name / f"{file.stem}-{number}.jpg", quality=90)
    return into


def write_clips(folder, into):
    """For one photo of each class, 100 frames from a camera that shakes as it pans."""
    generator = np.random.default_rng(0)
    for photos in sorted(folder.iterdir()):
        photo = Image.open(min(photos.iterdir())).convert("RGB")
        (into / photos.name).mkdir()
        for number in range(100):
            left, top = np.array([0.02 + number / 1000, 0.05]) + generator.uniform(-0.02, 0.02, 2)
            box = np.array([left, top, left + 0.85, top + 0.85]) * (photo.size * 2)
            frame = photo.crop(box.tolist())
            frame = ImageEnhance.Brightness(frame).enhance(generator.normal(1, 0.03))
            frame.save(into / photos.name / f"{number}.jpg", quality=85)
    return into


def cifar(trial, data):
    train, test = (Labelled.read(data / f"cifar-100/{s}.parquet") for s in ("train", "test"))
    trial.compare("CIFAR-100", train, test)
    for size in (1, 5, 20):
        trial.compare(f"CIFAR-100, {size} a class", train.per_class(size), test[::2])
    trial.compare(
        "CIFAR-100, 400 down to 4 a class",
        train.per_class(np.geomspace(400, 4, 100).astype(int)),
        test[::2],
    )
    for size, distance in ((20, 0.005), (20, 0.04), (100, 0.02)):
        copied = train.per_class(size).with_copies(distance)
        trial.compare(f"CIFAR-100, {size} a class, 4 copies at {distance}", copied, test[::2])
    test = Labelled.read(data / "cifar-10n/test.parquet")
    for column in ("aggregate", "random1"):
        trial.compare(
            f"CIFAR-10N, {column}", Labelled.read(data / "cifar-10n/train.parquet", column), test
        )


def clothing(trial, data):
    folders = data / "clothing/train", data / "clothing/test"
    train, test = (trial.encoded(folder, "clip-vit-b32") for folder in folders)
    trial.compare("Clothing", train, test)
    with tempfile.TemporaryDirectory() as scratch:
        copied = trial.encoded(write_with_copies(folders[0], Path(scratch)), "clip-vit-b32")
    trial.compare("Clothing, 4 edited copies", copied, test)
    with tempfile.TemporaryDirectory() as scratch:
        clips = trial.encoded(write_clips(folders[0], Path(scratch)), "clip-vit-b32")
    trial.compare("Clothing, and 10 clips of 100 frames", train + clips, test)


def bursts(trial, data):
    train = Labelled.read(data / "cifar-10n/train.parquet", "true_label")
    photos, scenes = train[::2].per_class(40), train[1::2].per_class(1)
    test = Labelled.read(data / "cifar-10n/test.parquet")
    trial.compare("CIFAR-10, 40 a class", photos, test)
    for distance in (0.005, 0.02):
        name = f"The same, and 10 bursts of 300 at {distance}"
        trial.compare(name, photos + scenes.copies(300, distance), test)


def uneven(trial, data):
    train, test = (Labelled.read(data / f"cifar-100/{s}.parquet") for s in ("train", "test"))
    merged = np.random.default_rng(0).permutation(np.unique(train.labels))[:40]
    for each in (train, test):
        each.labels = np.where(np.isin(each.labels, merged), "other", each.labels)
    is_other = train.labels == "other"
    bank = trial.bank(train[is_other] + train[~is_other].per_class(3))
    scores = bank.eval(trial.file(test[::2])).per_class
    large, tiny = scores.pop("other")["recall"], fmean(each["recall"] for each in scores.values())
    print(f"One class of 20,000 beside 60 of 3: {large:.1%} and {tiny:.1%} are right", flush=True)


def relabelled(trial, data):
    train, generator = Labelled.read(data / "cifar-100/train.parquet"), np.random.default_rng(0)
    names, numbers = np.unique(train.labels, return_inverse=True)
    rows = generator.choice(len(numbers), 1000, replace=False)
    train.labels[rows] = names[(numbers[rows] + generator.integers(1, 100, len(rows))) % 100]
    bank = trial.bank(train)
    for distance in (0, 0.005, 0.01, 0.02):
        answers = bank.classify(train[rows].copies(1, distance).vectors)
        share = np.mean([answer.label for answer in answers] == train.labels[rows])
        print(f"Of 1,000 relabelled samples, at {distance}: {share:.1%} get the label", flush=True)


def dinov2(trial, data):
    encoder = "dinov2-s"
    train, test = (trial.encoded(data / "clothing" / split, encoder) for split in ("train", "test"))
    trial.compare("Clothing, DINOv2 ViT-S/14", train, test)


def unknown(trial, data):
    train, test = (Labelled.read(data / f"cifar-100/{s}.parquet") for s in ("train", "test"))
    names = np.unique(train.labels)
    trial.leave_out("The last 20 by name", train, test, names[80:])
    for number, absent in enumerate(np.random.default_rng(0).permutation(names).reshape(5, 20), 1):
        trial.leave_out(f"Random fifth {number}", train, test[::2], absent)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (cifar, bursts, clothing, dinov2, unknown, uneven, relabelled)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with cifar-100, cifar-10n and clothing")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shared = Trial(folder)
        for part in arguments.only or parts:
            parts[part](shared, arguments.data)
