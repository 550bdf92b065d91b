"""Frames of a clip count about as one image."""

import numpy as np
import pytest

from raykb import RaykbError
from raykb.bank.snapshot import Snapshot
from raykb.execution.local import LocalExecutor
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.finding_bursts import find_bursts
from tests.makers import clusters, random_vectors, vector_bank, vector_file

DIMENSION = 64
PHOTOS = clusters(40, dimension=DIMENSION, noise=1.3)
SCENES = clusters(1, seed=2, dimension=DIMENSION, noise=1.3)


def clips(frames=300, drift=0.0, scenes=SCENES):
    """One clip of each scene, from a camera that shakes and may drift."""
    vectors, labels = scenes
    shake, steps = (
        random_vectors(len(labels) * frames, DIMENSION, seed).reshape(-1, frames, DIMENSION)
        for seed in (3, 4)
    )
    moving = vectors[:, None] + 0.1 * shake + drift * steps.cumsum(axis=1)
    return moving.reshape(-1, DIMENSION), np.repeat(labels, frames).tolist()


def bank_of(folder, *parts):
    vectors, labels = zip(*parts, strict=True)
    return vector_bank(folder, np.concatenate(vectors), [each for part in labels for each in part])


def bursts_of(bank, shards=1):
    return find_bursts(LocalExecutor().sharded(Snapshot.open(bank.address), shards))


@pytest.fixture(scope="module")
def queries(tmp_path_factory):
    file = tmp_path_factory.mktemp("queries") / "queries.parquet"
    return vector_file(file, *clusters(150, seed=1, dimension=DIMENSION, noise=1.3))


@pytest.fixture(scope="module")
def without_clips(tmp_path_factory, queries):
    return bank_of(tmp_path_factory.mktemp("photos"), PHOTOS, SCENES).eval(queries)


# A thousand frames a clip are more than one look at the bank takes in.
@pytest.mark.parametrize(("frames", "drift"), [(300, 0.0), (300, 0.04), (1000, 0.0)])
def test_clips_do_not_spoil_other_answers(tmp_path, queries, without_clips, frames, drift):
    scores = bank_of(tmp_path, PHOTOS, clips(frames, drift)).eval(queries)
    assert 0.6 < without_clips.accuracy < 0.95
    assert scores.accuracy == pytest.approx(without_clips.accuracy, abs=0.02)
    assert scores.unknown_rate < 0.12
    assert scores.calibration_error < without_clips.calibration_error + 0.03


def test_identical_vectors_count_once_and_need_no_deep_search(
    tmp_path, queries, without_clips, monkeypatch
):
    identical = np.repeat(SCENES[0][:1], 10_000, axis=0), SCENES[1][:1] * 10_000
    many = bank_of(tmp_path, PHOTOS, SCENES, identical)
    asked, search = [], ShardedBank.search

    def counting(sharded, vectors, k):
        asked.append(len(vectors) * k)
        assert sum(asked) < 500_000  # Neighbors in all.
        return search(sharded, vectors, k)

    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path))  # So that it calibrates.
        patch.setattr(ShardedBank, "search", counting)
        assert many.classify(SCENES[0][:1])[0].label == SCENES[1][0]
    assert many.eval(queries).accuracy == pytest.approx(without_clips.accuracy, abs=0.01)


def test_eval_scores_a_clip_once(tmp_path):
    scores = bank_of(tmp_path / "clips", PHOTOS, clips(drift=0.04)).eval()
    assert (scores.count, scores.repeats) == (246, 6 * 299)
    alone = bank_of(tmp_path / "photos", PHOTOS, SCENES).eval()
    assert scores.accuracy == pytest.approx(alone.accuracy, abs=0.03)


@pytest.mark.parametrize("vote", ["ridge", "majority"])
@pytest.mark.parametrize(("frames", "drift"), [(1, 0.0), (2, 0.0), (300, 0.0), (300, 0.04)])
def test_one_clip_a_class_is_too_little_to_judge(tmp_path, vote, frames, drift):
    bank = bank_of(tmp_path, clips(frames, drift))
    with pytest.raises(RaykbError, match="too few distinct images"):
        bank.eval(vote=vote)
    assert bank.classify(SCENES[0][:1], vote=vote)[0].confidence is None


def test_eval_names_a_class_of_one_clip_and_scores_the_others(tmp_path):
    scores = bank_of(tmp_path, PHOTOS, (clips()[0][:300], ["filmed"] * 300)).eval()
    assert (scores.count, scores.labels_of_one_picture) == (240, ["filmed"])


def test_every_frame_is_still_its_own_evidence(tmp_path):
    frames, labels = clips()
    answers = bank_of(tmp_path, PHOTOS, (frames, labels)).classify(frames[::90])
    assert [each.neighbors[0].uri for each in answers] == [f"v{n}" for n in range(240, 2040, 90)]
    assert [each.label for each in answers] == labels[::90]


def test_a_relabelled_frame_keeps_its_label_and_its_clip_stays_one(tmp_path):
    frames, _ = clips()
    bank = bank_of(tmp_path, PHOTOS, clips())
    bank.relabel(bank.search(frames[:1], 1).ids[0, 0], to="c5")
    assert [answer.label for answer in bank.classify(frames[:3])] == ["c5", "c0", "c0"]
    assert bank.eval().repeats == 6 * 299 - 1


def test_the_audit_flags_a_whole_misfiled_clip_and_no_other(tmp_path):
    photos = clusters(40, dimension=DIMENSION, noise=0.6)
    frames, labels = clips(50, scenes=clusters(1, seed=2, dimension=DIMENSION, noise=0.6))
    findings = bank_of(tmp_path, photos, (frames, ["c1"] * 50 + labels[50:])).audit().findings
    assert {(e.uri, e.suggested) for e in findings} == {(f"v{n}", "c0") for n in range(240, 290)}


@pytest.mark.parametrize("misfiled", [0, 1, 2])
def test_where_a_class_is_one_clip_the_audit_flags_only_its_misfiled_frames(tmp_path, misfiled):
    frames, labels = clips(50)
    findings = bank_of(tmp_path, (frames, ["c1"] * misfiled + labels[misfiled:])).audit().findings
    assert {each.uri for each in findings} == {f"v{n}" for n in range(misfiled)}


def test_classes_of_look_alikes_are_no_bursts(tmp_path):
    """Every sample is very near every other, as for parts under one camera."""
    vectors, labels = clusters(200, dimension=DIMENSION)
    assert len(bursts_of(vector_bank(tmp_path, vectors + 20, labels))) == 0


def test_answers_do_not_depend_on_shards_or_on_how_the_clips_came(tmp_path):
    frames, labels = clips(800, drift=0.02)
    at_once, asked = bank_of(tmp_path / "once", PHOTOS, (frames, labels)), PHOTOS[0][::8] + 0.5
    grown = bank_of(tmp_path / "grown", PHOTOS)
    for start in (2400, 0):
        rows, file = slice(start, start + 2400), tmp_path / f"{start}.parquet"
        grown.add(vector_file(file, frames[rows], labels[rows], first=240 + start))
        grown.classify(asked, shards=3)
    for bank in (at_once, grown):
        bank.remove(bank.search(frames[:1], 1).ids[0, 0])
    assert bursts_of(grown, shards=3) == bursts_of(at_once)
    for one, other in zip(at_once.classify(asked), grown.classify(asked, shards=3), strict=True):
        assert other.scores == pytest.approx(one.scores, abs=1e-4)


def test_an_index_serves_a_bank_with_clips(tmp_path, queries):
    photos = clusters(800, dimension=DIMENSION, noise=1.3)
    bank = bank_of(tmp_path, photos, clips())
    exact = bank.eval(queries)
    assert bank.index().indexed == 6600
    assert bank.eval(queries).accuracy == pytest.approx(exact.accuracy, abs=0.01)
