"""The zero-shot baseline: each class is the vector of sentences that name it."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raykb import vectors
from raykb.bank.class_texts import ClassTexts
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import clean_label

PROMPT = "a photo of a {}."


@dataclass(frozen=True)
class Classes:
    """The labels that a zero-shot vote chooses among, and the text vector of each."""

    labels: list[str]
    vectors: np.ndarray  # float32 [classes, dimension]


@dataclass(frozen=True)
class Wording:
    """The lines of `--class-names` and `--prompts`."""

    names: tuple[str, ...] = ()
    prompts: tuple[str, ...] = (PROMPT,)

    @classmethod
    def read(
        cls, names: str | os.PathLike[str] | None, prompts: str | os.PathLike[str] | None
    ) -> "Wording":
        wording = cls(_lines(names) if names else (), _lines(prompts) if prompts else cls.prompts)
        for prompt in wording.prompts:
            if "{}" not in prompt:
                raise RaykbError(f"The prompt {prompt!r} has no {{}} to put a class's name in.")
        return wording

    def classes(
        self,
        labels: Collection[str],
        encode: Callable[[Sequence[str]], np.ndarray],
        stored: ClassTexts | None = None,
    ) -> Classes:
        """Each class's vector is the mean over all prompts, with its name filled in."""
        stored = stored or ClassTexts()
        described = {label: each.text for label, each in stored.descriptions.items()}
        names = self._names({*labels, *stored.awaiting_images}, described)
        texts = [prompt.replace("{}", name) for name in names.values() for prompt in self.prompts]
        means = encode(texts).reshape(len(names), len(self.prompts), -1).mean(axis=1)
        return Classes(list(names), vectors.unit(means).astype(np.float32))

    def _names(self, labels: Collection[str], described: Mapping[str, str]) -> dict[str, str]:
        """What to call each label in a sentence."""
        plain = {n: described.get(n) or re.sub("[_/]", " ", n) for n in sorted(labels)}
        if not self.names:
            return plain
        # A space separates only after a code such as n01440764: "apple pie" is one name.
        given = {}
        for line in self.names:
            for separator in (r"\s*[\t,;]\s*", r"(?<=\d) +"):
                label, *name = re.split(separator, line, maxsplit=1)
                if name and label in labels:
                    given[label] = name[0].strip('"')
        if given:
            return plain | given
        if all(label.isdecimal() and int(label) < len(self.names) for label in labels):
            return {label: self.names[int(label)] for label in sorted(labels)}
        return {name: name.replace("_", " ") for name in self.names}


def _lines(path: str | os.PathLike[str]) -> tuple[str, ...]:
    address = storage.resolve(path)
    lines = tuple(filter(None, map(clean_label, storage.read_text(address).splitlines())))
    if not lines:
        raise RaykbError(f"{address} is empty. Write one entry a line.")
    return lines
