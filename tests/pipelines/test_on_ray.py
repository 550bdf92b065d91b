"""The pipelines on one local Ray, against the same jobs in this process."""

import os
import time

import psutil
import pyarrow.parquet as pq
import pytest
import ray

import raykb
from raykb import RaykbError
from raykb.execution import runtime
from raykb.execution.ray_refs import RayRef
from raykb.pipelines import listing
from tests.makers import (
    bytes_from_ray,
    class_folders,
    clusters,
    counts,
    hugging_face_file,
    marked_folders,
    picture,
    put,
    samples,
    tar_file,
    vector_bank,
    vector_file,
)


@pytest.fixture(scope="module", autouse=True)
def local_ray(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    put(home / ".aws/credentials", "[default]")
    with pytest.MonkeyPatch.context() as patch:
        for name, default in (("XDG_CACHE_HOME", "~/.cache"), ("HF_HOME", "~/.cache/huggingface")):
            patch.setenv(name, os.path.expanduser(os.environ.get(name, default)))
        patch.setenv("HOME", str(home))
        put(home / "ray_bootstrap_config.yaml", "{}")  # So that a broken guard still asks nobody.
        with runtime.connected():
            yield


def test_workers_have_the_guards_settings_and_the_users_files():
    def look():
        home = os.path.expanduser("~")
        return dict(os.environ), os.listdir(home), os.listdir(f"{home}/.aws")

    environment, home, aws = ray.get(ray.remote(look).remote())
    assert environment["HOME"] != os.environ["HOME"]
    assert (environment["RAY_AUTH_MODE"], len(environment["RAY_AUTH_TOKEN"])) == ("token", 64)
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert ("ray_bootstrap_config.yaml" in home, aws) == (True, ["credentials"])
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_a_reader_outlasts_its_wait_for_encoders_that_hold_the_cpus():
    @ray.remote(num_cpus=ray.cluster_resources()["CPU"] - 0.5)
    class Encoders:
        def start(self):
            pass

    ray.get((encoders := Encoders.remote()).start.remote())
    reader = ray.get(ray.remote(num_cpus=0.2)(lambda: os.getpid()).remote())
    time.sleep(4)
    assert psutil.pid_exists(reader)
    ray.kill(encoders)


def test_ray_builds_the_same_bank_and_gives_the_same_answers(bank, tmp_path, tiny):
    photos = class_folders(tmp_path / "photos", each=40)
    put(photos / "red/broken.jpg", b"<html>")
    put(photos / "red/copy.png", picture("blue", 0))
    shard = tar_file(tmp_path / "0.tar", {"a.png": picture("red", 70), "a.cls": b"red"})
    sources = [photos, shard, hugging_face_file(tmp_path / "hf.parquet")]
    on_ray = raykb.Bank(tmp_path / "distributed", engine="ray")

    expected = {"added": 126, "conflicts": 1, "rejected": 1}
    assert counts(bank.add(sources, encoder=tiny)) == expected
    assert counts(on_ray.add(sources, encoder=tiny)) == expected
    assert {(s.id, s.label) for s in samples(on_ray)} == {(s.id, s.label) for s in samples(bank)}

    def brief(answers):
        return [(a.uri, getattr(a, "label", None)) for a in answers]

    assert brief(on_ray.classify(sources, shards=2)) == brief(bank.classify(sources))


def test_no_vector_or_pixel_reaches_the_driver(tmp_path, tiny, other_tiny):
    photos = class_folders(tmp_path / "photos", each=200)
    pictures, vectors = (raykb.Bank(tmp_path / name, engine="ray") for name in ("a", "b"))
    file = vector_file(tmp_path / "v.parquet", *clusters(1000, dimension=256))
    jobs = [
        (600, lambda: pictures.add(photos, encoder=tiny, keep_originals=True, commit_every=1e-9)),
        (600, lambda: pictures.reindex(other_tiny)),
        (6000, lambda: vectors.add(file, encoder="none")),
        (6000, lambda: vectors.index()),
        (6000, lambda: vectors.classify_to_folder(file, tmp_path / "out", vote="majority")),
    ]
    # A picture takes 3,072 bytes or 1,800 as a file, and the smallest vector here 192.
    for rows, job in jobs:
        with bytes_from_ray() as sizes:
            job()
        assert max(sizes) < 20 * rows + 5000
        assert sum(sizes) < 150 * rows + 50_000
    assert pictures.info()["samples"] == 600 and vectors.info()["index"]
    assert pq.read_table(tmp_path / "out")["uri"].to_pylist() == [f"v{n}" for n in range(6000)]
    assert vectors.timings.keys() >= {"read", "calibrate", "vote", "write answers"}


def test_a_repeated_add_in_several_rounds_follows_the_same_rules(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(listing, "_LEAST_ROUND_WEIGHT", 1)
    photos, bank = class_folders(tmp_path / "photos"), raykb.Bank(tmp_path / "bank", engine="ray")
    raykb.Bank(bank.address, engine="local").add(photos, encoder=tiny)
    put(photos / "blue/new.png", picture("blue", 9))
    put(photos / "green/0000.png", picture("green", 9))
    put(photos / "red/copy.png", picture("blue", 9))
    (photos / "red/0001.png").rename(photos / "red/renamed.png")
    (photos / "red/0002.png").unlink()
    monkeypatch.setattr(RayRef, "is_ready", lambda *_: False)  # As if each part took long to list.
    expected = {"added": 1, "replaced": 1, "conflicts": 1, "moved": 1, "pruned": 1, "unchanged": 9}
    assert counts(bank.add(photos, prune=True)) == expected


def test_an_audit_on_ray_data_finds_what_a_local_one_does(tmp_path):
    vectors, labels = clusters(40, noise=0.4)
    bank = vector_bank(tmp_path, vectors, ["c5", *labels[1:]])
    [finding] = raykb.Bank(bank.address, engine="ray").audit(shards=2).findings
    assert (finding.uri, finding.suggested) == ("v0", "c0")
    assert finding.score == pytest.approx(bank.audit().findings[0].score, abs=0.02)


def test_a_workers_error_reaches_the_user_as_it_was(filled, tmp_path):
    with pytest.raises(RaykbError, match=r"^\S+bad\.tar is not a whole tar file"):
        raykb.Bank(filled.address, engine="ray").add(put(tmp_path / "bad.tar", b"junk" * 500))


def test_cifar_100_through_ray_data_and_four_shards(cifar, cifar_answers, data):
    bank = raykb.Bank(cifar.address, engine="ray")
    answers = bank.classify_each(data / "cifar-100/test.parquet", vote="majority", shards=4)
    assert [(each.label, [n.id for n in each.neighbors]) for each in answers] == cifar_answers


def test_a_patch_model_from_ray_data_is_the_local_one(tmp_path):
    source, scores = marked_folders(tmp_path / "marks", 20), []
    for engine in ("local", "ray"):
        model = raykb.PatchModel(tmp_path / engine, engine=engine)
        model.fit(source, entries=32, epochs=4)
        scores.append([answer.scores["ring"] for answer in model.classify(source)])
    assert scores[1] == pytest.approx(scores[0], rel=0.01, abs=0.05)
