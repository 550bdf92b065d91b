"""Giving classes the vectors of their words: of their labels, or of a person's description."""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from raykb import limits
from raykb.bank import class_texts, commits
from raykb.bank.class_texts import ClassTexts
from raykb.bank.schema import Sample
from raykb.bank.settings import BankSettings, Description
from raykb.bank.snapshot import Snapshot, count_labels
from raykb.bank.writer import Change, Writer
from raykb.encoders import text
from raykb.errors import OutdatedError, RaykbError
from raykb.records import clean_label, storable
from raykb.vote.zero_shot import PROMPT

EncodeTexts = Callable[[Sequence[str]], np.ndarray]


def name_classes(
    bank: Snapshot, labels: Collection[str], encode: EncodeTexts | None = None
) -> Snapshot:
    """Stores the vectors that classes lack, if one of these labels has none.

    Returns the latest version. The samples are stored already, and the vote does without a name
    that has no vector, so a text model that can't be had is no error. The next `add` tries again.
    """
    if not text.reads_text(bank.fingerprint):
        return bank
    texts = ClassTexts.of(bank)
    if not _missing(texts, labels) and not any(each in labels for each in texts.awaiting_images):
        return bank
    # Others may lack theirs too, and a label whose samples were all removed must leave no trace.
    labels = count_labels(bank.scan(["label"]))
    missing = _missing(texts, labels)
    try:
        encoded = _encoded(bank, missing, encode)
    except RaykbError as error:
        logging.getLogger("raykb").warning("New class names take no part in the vote. %s", error)
        encoded = {}

    def decide(_: Mapping[str, Sample]) -> tuple[Change, None]:
        assert writer.snapshot
        descriptions = {
            label: replace(each, awaits_images=each.awaits_images and label not in labels)
            for label, each in writer.settings.descriptions.items()
        }
        return Change(settings=_settings_with(writer.snapshot, descriptions, encoded)), None

    writer = Writer(bank.address, bank.fingerprint, commits.TIDYING, compacts=False)
    with contextlib.suppress(OutdatedError):  # A reindex came between, and names them all.
        writer.change((), decide)
    return writer.snapshot or bank


def checked_description(words: str) -> str:
    words = storable(clean_label(words))
    if len(words) > limits.DESCRIPTION_CHARACTERS:
        raise RaykbError(
            f"A description may have {limits.DESCRIPTION_CHARACTERS} characters, and this has "
            f"{len(words):,}. The text model reads only a sentence or two."
        )
    return words


def described(bank: Snapshot, label: str, words: str, encode: EncodeTexts | None) -> BankSettings:
    """The settings in which a class has these words, or none but its label's if they are empty."""
    if not text.reads_text(bank.fingerprint):
        raise RaykbError(
            f"The bank's encoder, {bank.fingerprint.name}, reads no text, so it can't use a "
            "description. Switch to one such as siglip2-b16 with: raykb reindex"
        )
    labels = count_labels(bank.scan(["label"]))
    descriptions = dict(bank.settings.descriptions)
    if words:
        descriptions[label] = Description(words, awaits_images=label not in labels)
    elif not descriptions.pop(label, None):
        return bank.settings
    missing = _missing(replace(ClassTexts.of(bank), descriptions=descriptions), labels)
    return _settings_with(bank, descriptions, _encoded(bank, missing, encode))


def moved(bank: Snapshot, label: str, to: str | None) -> BankSettings:
    """The settings in which a class without samples has another label, or is gone."""
    descriptions = dict(bank.settings.descriptions)
    description = descriptions.pop(label, None)
    if description and to:
        awaits_images = to not in count_labels(bank.scan(["label"]))
        descriptions.setdefault(to, replace(description, awaits_images=awaits_images))
    return replace(bank.settings, descriptions=descriptions)


def _missing(texts: ClassTexts, labels: Iterable[str]) -> set[str]:
    """The phrases without a vector, of these labels and of the classes that await images."""
    classes = [*labels, *texts.awaiting_images]
    return class_texts.phrases_of(classes, texts.descriptions) - set(texts.vectors)


def _encoded(
    bank: Snapshot, phrases: Collection[str], encode: EncodeTexts | None
) -> dict[str, np.ndarray]:
    if not phrases:
        return {}
    encode = encode or functools.partial(text.encode, bank.fingerprint)
    ordered = sorted(phrases)
    sentences = [PROMPT.replace("{}", phrase) for phrase in ordered]
    return dict(zip(ordered, encode(sentences), strict=True))


def _settings_with(
    bank: Snapshot, descriptions: Mapping[str, Description], encoded: Mapping[str, np.ndarray]
) -> BankSettings:
    stored = ClassTexts.of(bank).vectors  # Another writer may have brought some by now.
    further = {phrase: vector for phrase, vector in encoded.items() if phrase not in stored}
    files = class_texts.files_with(bank, further) if further else bank.settings.text_files
    return bank.settings.with_texts(descriptions, files)
