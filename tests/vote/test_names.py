"""Class names in the default vote, with made-up text vectors whose worth is known."""

import dataclasses

import numpy as np
import pytest

from raykb.bank.class_texts import ClassTexts, phrase_of
from raykb.bank.settings import Description
from raykb.bank.snapshot import Snapshot
from raykb.records import Location
from raykb.vectors import unit
from raykb.vote.options import VoteOptions
from raykb.vote.voter import Voter
from raykb.workflows.scratch_banks import sharded_bank_of
from tests.makers import random_vectors, vector_bank

WORDS = "ant bee cat dog eel fox gnu hen ibis jay kiwi lark".split()
MEANINGS = unit(random_vectors(len(WORDS), 64, seed=7))
TEXTS = dict(zip(WORDS, MEANINGS, strict=True))


def images(each, seed, words=WORDS):
    labels = np.repeat(words, each).tolist()
    noise = random_vectors(len(labels), 64, seed) / 4
    return unit(np.array([TEXTS[label] for label in labels]) + noise + 0.5), labels


def voter_of(folder, each, texts, words=WORDS):
    bank = vector_bank(folder, *images(each, seed=0, words=words))
    return Voter.of(sharded_bank_of(Snapshot.open(bank.address)), VoteOptions.of(), texts)


def accuracy(voter, words=WORDS):
    queries, labels = images(40, seed=1, words=words)
    return np.mean([v.label == n for v, n in zip(voter.verdicts(queries), labels, strict=True)])


def test_true_names_lift_a_bank_of_one_image_a_class(tmp_path):
    voter = voter_of(tmp_path, 1, ClassTexts(vectors=TEXTS))
    assert accuracy(voter) > accuracy(dataclasses.replace(voter, names=None)) + 0.3


@pytest.mark.parametrize("each", [1, 8])
@pytest.mark.parametrize(
    "vectors",
    [np.roll(MEANINGS, 1, axis=0), unit(random_vectors(12, 64, seed=99)), np.ones((12, 64)) / 8],
    ids=["of other classes", "meaningless", "all the same"],
)
def test_names_that_do_not_fit_the_samples_have_no_say(tmp_path, each, vectors):
    texts = ClassTexts(vectors=dict(zip(WORDS, vectors, strict=True)))
    assert voter_of(tmp_path, each, texts).names is None


def test_a_score_is_its_neighbors_weights_and_the_part_from_its_name(tmp_path):
    voter = voter_of(tmp_path, 3, ClassTexts(vectors=TEXTS))
    [verdict] = voter.verdicts(images(1, seed=2)[0][:1])
    [answer] = voter.answers([Location("", "query")], [verdict])
    assert answer.name_scores.keys() == answer.scores.keys()
    assert abs(answer.name_scores[answer.label]) > 0.05
    for label, score in answer.scores.items():
        weights = verdict.weights[verdict.neighbors.labels == label].sum()
        assert score == pytest.approx(weights + answer.name_scores[label])


def test_a_stored_image_keeps_its_label_against_the_names(tmp_path):
    vectors, labels = images(4, seed=0)
    labels[0] = "lark"
    bank = Snapshot.open(vector_bank(tmp_path, vectors, labels).address)
    voter = Voter.of(sharded_bank_of(bank), VoteOptions.of(), ClassTexts(vectors=TEXTS))
    assert voter.names.weight > 5
    [verdict] = voter.verdicts(vectors[:1])
    assert verdict.label == "lark"
    assert max(map(abs, verdict.name_scores.values())) < 0.05


def test_a_described_class_without_images_is_answered_but_with_no_confidence(tmp_path):
    texts = ClassTexts({"SKU-0042": Description("lark", awaits_images=True)}, TEXTS)
    voter = voter_of(tmp_path, 8, texts, words=WORDS[:-1]).calibrated()
    queries, _ = images(40, seed=1, words=["lark"])
    answers = voter.answers([Location("", "query")] * 40, voter.verdicts(queries))
    found = [each for each in answers if each.label == "SKU-0042"]
    assert len(found) > 30
    assert {(each.confidence, each.unknown) for each in found} == {(None, False)}


def test_a_class_without_a_name_is_not_taken_for_unknown(tmp_path):
    texts = ClassTexts(vectors={word: TEXTS[word] for word in WORDS[:-2]})
    voter = voter_of(tmp_path, 30, texts).calibrated()
    queries, _ = images(100, seed=1, words=WORDS[-2:])
    answers = voter.answers([Location("", "query")] * 200, voter.verdicts(queries))
    assert np.mean([each.unknown for each in answers]) < 0.1


@pytest.mark.parametrize(
    ("label", "phrase"),
    [
        ("sea_lion", "sea lion"),
        ("Fruit/GrannySmith", "Fruit Granny Smith"),
        ("t-shirt", "t-shirt"),
        ("Boeing 737", "Boeing 737"),
        ("猫", "猫"),
        ("bolt 10432", "bolt"),
        ("007", None),
        ("SKU-000123", None),
        ("n01440764", None),
        ("B07XJ8C8F5", None),
        ("3fa9bcde-ab12-4cde-bfae-0123456789ab", None),
        ("A", None),
    ],
)
def test_the_words_of_a_label(label, phrase):
    assert phrase_of(label, {}) == phrase
