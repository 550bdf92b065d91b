"""Which files of a tar make up a sample, judging by their names alone.

In WebDataset, a name is a key up to its first dot, and a field after it: `7.mask.png` is the field
`mask.png` of sample `7`. But people also put dots in keys, as in `img_2024.05.01.jpg`. So a key
reaches as far as a label file shares its name with a picture.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from raykb.io import images, storage
from raykb.sources.columns import is_side_picture

LABEL_SUFFIXES = (".cls", ".cls2", ".class", ".label")


@dataclass
class TarSample:
    """A sample's files by field, such as `jpg` or `coarse.cls`. Each is a position in the tar."""

    pictures: dict[str, int] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)


def is_picture(name: str) -> bool:
    return storage.suffix(name) in images.SUFFIXES


def group(names: Sequence[str]) -> Iterator[TarSample]:
    """The samples that have a picture. Their files may come in any order."""
    families: dict[tuple[str, str, int], dict[str, int]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for position, name in enumerate(names):
        folder, file = os.path.split(name)
        seen[name] += 1  # Shards that were joined repeat their keys.
        families[folder, file.partition(".")[0], seen[name]][file] = position
    for family in families.values():
        yield from _split(family)


def _beginnings(name: str) -> list[str]:
    """For a.b.jpg, these are a.b and a."""
    return [name[:end] for end in range(len(name) - 1, 0, -1) if name[end] == "."]


def _split(family: dict[str, int]) -> Iterator[TarSample]:
    """The samples among files whose names agree up to the first dot."""
    keys = _keys(list(family))
    stems = {os.path.splitext(name)[0] for name in family if is_picture(name)}
    samples: dict[str, TarSample] = defaultdict(TarSample)
    for name, position in family.items():
        key = next((each for each in _beginnings(name) if each in keys), None)
        stem, suffix = os.path.splitext(name)
        if key:
            files = samples[key].pictures if is_picture(name) else samples[key].others
            files[name.removeprefix(key + ".")] = position
        elif is_picture(name):
            # With no label file to tie them together, only a mask or the like is part of another.
            rest = next(
                (stem.removeprefix(each) for each in _beginnings(stem) if each in stems), ""
            )
            if not is_side_picture(rest):
                yield TarSample({suffix[1:]: position})
    yield from (sample for sample in samples.values() if sample.pictures)


def _keys(names: list[str]) -> set[str]:
    """The keys among these names: beginnings that a picture shares with a label or a text."""
    pictured = {each for name in names if is_picture(name) for each in _beginnings(name)}
    labelled, described = set(), set()
    for name in names:
        key = next((each for each in _beginnings(name) if each in pictured), None)
        if key and storage.suffix(name) in LABEL_SUFFIXES:
            labelled.add(key)
        elif key and storage.suffix(name) in (".json", ".txt"):
            described.add(key)
    # If img.3.jpg is gone, its label img.3.cls must not turn img into a key.
    keys = labelled | described
    stems = {os.path.splitext(name)[0] for name in names if not is_picture(name)}
    keys -= {shorter for key in keys for shorter in _beginnings(key)} - stems

    def is_field(key: str) -> bool:
        """True for 7.mask, where 7.mask.json describes a part of sample 7."""
        return any(
            is_side_picture(key.removeprefix(shorter))
            or (shorter in labelled and key not in labelled)
            for shorter in _beginnings(key)
            if shorter in keys
        )

    return {key for key in keys if not is_field(key)}
