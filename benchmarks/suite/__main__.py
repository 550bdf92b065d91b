"""Balanced accuracy on six sets at 1, 4 and 16 images a class, beside peers on the same vectors.

The encodings and each finished row are kept in the work folder. Delete rows/ to score again.
"""

import argparse
import json
import random
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.suite import peers, sets
from benchmarks.suite.trials import as_on_avx2, encoded_sets
from raykb.encoders import DEFAULT

SIZES = (1, 4, 16)
_SINGLES = ("siglip2-b16", "dinov2-s", "clip-vit-b32")


def seeds(data):
    """A set of few classes varies more from draw to draw, and is quick to score."""
    return range(2 if len(data.classes) > 50 else 10)


def own_names(classes, seed):
    return classes


def numbers(classes, seed):
    return [f"{number:06}" for number in range(len(classes))]


def shuffled(classes, seed):
    return random.Random(seed).sample(classes, len(classes))


def of_raykb(encoded, name_classes):
    def score(data, size):
        draws = (
            (data.draw(size, seed)[0], name_classes(data.classes, seed)) for seed in seeds(data)
        )
        return fmean(data.accuracy(stored, names) for stored, names in draws)

    return {name: [score(data, size) for size in SIZES] for name, data in encoded().items()}


@cache
def peer_scores(encoded, peer):
    """By size, set and setting: the accuracy on the undrawn training images, and on the test."""
    found = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for name, data in encoded().items():
        texts = np.array([data.texts.vector_of(label) for label in data.classes], np.float32)
        for size in SIZES:
            for seed in seeds(data):
                stored, rest = data.draw(size, seed)
                queries = np.concatenate([rest.vectors, data.test.vectors])
                for setting, scores in peer(stored.vectors, stored.labels, texts, queries):
                    on_rest, on_test = np.split(scores.argmax(axis=1), [len(rest.labels)])
                    accuracies = rest.accuracy(on_rest), data.test.accuracy(on_test)
                    found[size][name][setting].append(accuracies)
    return found


def of_peer(encoded, peer, *, for_each_set):
    """With the setting that is best on undrawn training images: of all sets, or of each alone."""

    def score(name, by_set):
        judges = [by_set[name]] if for_each_set else by_set.values()
        best = max(by_set[name], key=lambda s: fmean(np.mean(e[s], axis=0)[0] for e in judges))
        return np.mean(by_set[name][best], axis=0)[1]

    found = peer_scores(encoded, peer)
    return {name: [score(name, found[size]) for size in SIZES] for name in sets.SETS}


def rows(root, work):
    """By its title, how to measure each row."""

    def encodings(encoder, precision):
        return cache(partial(encoded_sets, encoder, precision, root, work))

    default, clip = encodings(DEFAULT, "fast"), encodings("clip-vit-b32", "float")
    found = {
        "raykb": partial(of_raykb, default, own_names),
        "Labels are numbers": partial(of_raykb, default, numbers),
        "Names shuffled": partial(of_raykb, default, shuffled),
        "In float": partial(of_raykb, encodings(DEFAULT, "float"), own_names),
        "With AVX2's weights": partial(of_raykb, cache(partial(as_on_avx2, root, work)), own_names),
        "clip-vit-b32, float, no names": partial(of_raykb, clip, numbers),
    }
    for encoder in _SINGLES:
        found[encoder] = partial(of_raykb, encodings(encoder, "fast"), own_names)
        found[f"{encoder}, float"] = partial(of_raykb, encodings(encoder, "float"), own_names)
    for name, peer in peers.PEERS.items():
        found[name] = partial(of_peer, default, peer, for_each_set=False)
        found[f"{name}, tuned to each set"] = partial(of_peer, default, peer, for_each_set=True)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("sets", type=Path, help=f"a folder with {', '.join(sets.SETS)}")
    parser.add_argument("--work", type=Path, default=Path("raykb-work/suite"))
    parser.add_argument("--only", nargs="*", metavar="ROW")
    given = parser.parse_args()
    (given.work / "rows").mkdir(parents=True, exist_ok=True)
    print(f"At {', '.join(map(str, SIZES))} images a class:")
    print(f"| | {' | '.join(sets.SETS)} | Mean |")
    for title, measure in rows(given.sets, given.work.resolve()).items():
        if title in (given.only or [title]):
            file = given.work / "rows" / f"{re.sub(r'[^a-zA-Z0-9+]+', '-', title)}.json"
            if not file.exists():
                file.write_text(json.dumps(measure()))
            by_set = list(json.loads(file.read_text()).values())
            cells = [" / ".join(f"{n:.2f}" for n in e) for e in [*by_set, np.mean(by_set, axis=0)]]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


main()
