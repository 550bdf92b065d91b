"""The audit beside cleanlab, on CIFAR-10N's human labelling errors and the same vectors."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import raykb
from raykb.vectors import from_arrow

MODELS = [
    *(LogisticRegression(C=strength, max_iter=1000) for strength in (1, 3, 10, 30)),
    *(KNeighborsClassifier(k, weights="distance", metric="cosine") for k in (10, 30, 100)),
]
# The last of each is the small class. Each pair is one that the encoder confuses.
UNEVEN = [("dog", "cat"), ("cat", "dog"), ("truck", "automobile"), ("horse", "deer")]


def cleanlab_at_its_best(vectors, given, wrong):
    """The best average precision and the best F1, each of whichever setting gave it."""
    labels, precisions, f1s = np.unique(given, return_inverse=True)[1], [], []
    for model in MODELS:
        chances = cross_val_predict(model, vectors, labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            quality = get_label_quality_scores(labels, chances, method=method)
            precisions.append(average_precision_score(wrong, -quality))
        for rule in ("prune_by_noise_rate", "confident_learning"):
            issues = find_label_issues(labels, chances, filter_by=rule, n_jobs=1)
            f1s.append(f1_score(wrong, issues))
    return max(precisions), max(f1s)


def bank_of(table, column, folder):
    folder.mkdir()
    pq.write_table(table.select(["path", column, "vector"]), folder / "samples.parquet")
    bank = raykb.Bank(folder / "bank", engine="local")
    bank.add(folder / "samples.parquet", encoder="clip-vit-b32", label_column=column)
    return bank


def compare(train, test, column, scratch):
    paths, given = train["path"].to_pylist(), train[column].to_numpy()
    wrong = given != train["true_label"].to_numpy()
    bank = bank_of(train, column, scratch / column)
    by_path = {each.uri: each for each in bank.audit(all=True).findings}
    findings = [by_path[path] for path in paths]
    ours = (
        average_precision_score(wrong, [each.score for each in findings]),
        f1_score(wrong, [each.flagged for each in findings]),
    )
    theirs = cleanlab_at_its_best(from_arrow(train["vector"]).astype(np.float32), given, wrong)
    for name, (precision, f1) in (("raykb", ours), ("cleanlab", theirs)):
        print(f"{column}: {name} has average precision {precision:.3f} and F1 {f1:.3f}")

    def accuracies():
        return [bank.eval(test, vote=vote).accuracy for vote in ("ridge", "majority")]

    before = accuracies()
    removed = bank.remove([each.id for each in findings if each.flagged]).changed
    for vote, old, new in zip(("ridge", "majority"), before, accuracies(), strict=True):
        print(f"{column}: without the {removed} flagged, {vote} goes from {old:.2%} to {new:.2%}")


def uneven(train, scratch):
    """Clean labels, with one class cut to a twentieth: beside its rival, and beside all others."""
    labels = train["true_label"].to_numpy()
    for large, small in UNEVEN:
        size = (labels == large).sum() // 20
        for others, draws in ((labels == large, 4), (labels != small, 1)):
            counts = []
            for draw in range(draws):
                few = np.flatnonzero(labels == small)[draw * size :][:size]
                table = train.take(pa.array([*np.flatnonzero(others), *few]))
                bank = bank_of(table, "true_label", scratch / f"{small}-{len(table)}-{draw}")
                counts.append(sum(each.label == small for each in bank.audit().findings))
            print(f"{size} {small} among {len(table)}: {counts} flagged")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="cifar-10n, with train.parquet and test.parquet")
    folder = parser.parse_args().folder
    train = pq.read_table(folder / "train.parquet")
    with tempfile.TemporaryDirectory() as scratch:
        for column in ("aggregate", "random1"):
            compare(train, folder / "test.parquet", column, Path(scratch))
        uneven(train, Path(scratch))


if __name__ == "__main__":
    main()
