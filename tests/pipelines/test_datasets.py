"""Ray data sets as sources, queries and answers, against the same data in files."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from PIL import Image

import raykb
from raykb import RaykbError, ids
from raykb.errors import MissingOriginalsError
from raykb.execution import runtime
from raykb.execution.ray_refs import RayRef
from tests.makers import (
    assert_encoded_by,
    clusters,
    counts,
    hugging_face_file,
    picture,
    put,
    random_vectors,
    samples,
    stored_vectors,
    vector_bank,
    vector_file,
)


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    with runtime.connected():
        yield


@pytest.fixture
def on_ray(tmp_path):
    return raykb.Bank(tmp_path / "on-ray")


def in_blocks(rows, size):
    tables = [pa.Table.from_pylist(rows[n : n + size]) for n in range(0, len(rows), size)]
    return ray.data.from_blocks(tables)


def contents(bank):
    return {s.id: (s.label, s.locations[0].uri, s.locations[0].meta) for s in samples(bank)}


def brief(answers):
    return {a.uri: (a.label, a.meta, [each.id for each in a.neighbors]) for a in answers}


def folder_as_label(row):
    return row | {"label": row["path"].split("/")[-2]}


def test_vectors_make_the_bank_that_their_file_does_in_any_order_and_blocks(bank, on_ray, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(2500), sku=list(range(2500)))
    bank.add(file, encoder="none")
    assert counts(on_ray.add(ray.data.read_parquet(str(file)), encoder="none")) == {"added": 2500}
    assert contents(on_ray) == contents(bank)
    names, vectors = stored_vectors(on_ray)
    expected = dict(zip(*stored_vectors(bank), strict=True))
    np.testing.assert_array_equal(vectors, [expected[name] for name in names])

    version, frame = on_ray.info()["version"], pd.read_parquet(file)[::-1]
    again = on_ray.add(ray.data.from_pandas([frame[:7], frame[7:]]))
    assert (counts(again), again.version) == ({"unchanged": 2500}, version)


def test_hugging_face_images_keep_their_ids_class_names_and_meta(bank, on_ray, tmp_path, tiny):
    file = hugging_face_file(tmp_path / "hf.parquet")
    bank.add(file, encoder=tiny)
    assert counts(on_ray.add(ray.data.read_parquet(str(file)), encoder=tiny)) == {"added": 5}
    assert contents(on_ray) == {
        id_: (label, json.loads(meta)["path"], meta)
        for id_, (label, _, meta) in contents(bank).items()
    }
    again = on_ray.add(ray.data.read_parquet(str(file)))
    assert (counts(again), again.encoded) == ({"unchanged": 5}, 0)


def test_an_export_brings_its_encoder_and_meta(filled, on_ray, tmp_path):
    file = filled.export(tmp_path / "export.parquet")["file"]
    from_file = raykb.Bank(tmp_path / "from-file", engine="local")
    from_file.add(file)
    on_ray.add(ray.data.read_parquet(file))
    assert on_ray.info()["fingerprint"] == filled.info()["fingerprint"]
    assert contents(on_ray) == contents(from_file)


def test_items_and_data_frames_of_images_are_the_same_samples(on_ray, tiny):
    images = [Image.open(io.BytesIO(picture("red", n, size=(24, 24 + n)))) for n in range(3)]
    items = ray.data.from_items([{"image": each, "label": "red"} for each in images])
    assert counts(on_ray.add(items, encoder=tiny, dry_run=True)) == {"added": 3}
    assert counts(on_ray.add(items, encoder=tiny)) == {"added": 3}
    frame = pd.DataFrame({"image": [np.asarray(each) for each in images], "label": "red"})
    assert counts(on_ray.add(ray.data.from_pandas(frame))) == {"unchanged": 3}


def test_binary_files_are_rejected_by_name_and_found_again_by_reindex(
    filled, on_ray, photos, tiny, other_tiny
):
    files = [path.read_bytes() for path in photos.glob("*/*.png")]
    broken = put(photos / "red/broken.png", b"<html>")
    dataset = ray.data.read_binary_files(str(photos), include_paths=True).map(folder_as_label)
    result = on_ray.add(dataset, encoder=tiny)
    assert counts(result) == {"added": 12, "rejected": 1}
    assert result.rejected[0]["uri"] == str(broken)
    assert {id_: each[:2] for id_, each in contents(on_ray).items()} == {
        id_: each[:2] for id_, each in contents(filled).items()
    }
    raykb.Bank(on_ray.address, engine="local").reindex(other_tiny)
    assert_encoded_by(on_ray, other_tiny, files)


def test_decoded_images_of_several_sizes_get_the_answers_of_their_files(filled, photos):
    put(photos / "red/wide.png", picture("red", 50, size=(40, 24)))
    dataset = ray.data.read_images(str(photos), include_paths=True, mode="RGB")
    answers = raykb.Bank(filled.address).classify(dataset, k=3)
    assert all(answer.meta == {"path": answer.uri} for answer in answers)
    assert {uri: (label, near) for uri, (label, _, near) in brief(answers).items()} == {
        uri: (label, near) for uri, (label, _, near) in brief(filled.classify(photos, k=3)).items()
    }


def test_pixels_without_a_file_can_be_reindexed_only_if_they_were_kept(on_ray, tiny, other_tiny):
    pixels = [np.asarray(Image.open(io.BytesIO(picture("red", seed)))) for seed in range(3)]
    blocks = [np.stack([*pixels, pixels[0]]), np.stack(pixels[:1]) / 255]
    dataset, here = ray.data.from_numpy(blocks), raykb.Bank(on_ray.address, engine="local")
    result = on_ray.add(dataset, label="red", encoder=tiny)
    assert counts(result) == {"added": 3, "duplicates": 1, "rejected": 1}
    assert "float64 [24, 24, 3]" in result.rejected[0]["reason"]
    assert all(s.locations[0].uri == f"<data set>#{s.id}" for s in samples(on_ray))
    with pytest.raises(MissingOriginalsError) as raised:
        here.reindex(other_tiny)
    assert all("keep_originals" in each["reason"] for each in raised.value.missing)

    on_ray.add(dataset, label="red", keep_originals=True)
    assert here.reindex(other_tiny).encoded == 3


def test_a_second_data_set_takes_nothing_from_the_first_or_from_files(filled, photos):
    bank, file = raykb.Bank(filled.address), str(photos / "red/0000.png")

    def dataset(*rows):
        names = "path", "seed", "shelf"
        listed = [dict(zip(names, row, strict=True)) for row in rows]
        return in_blocks(
            [r | {"image": picture("red", r["seed"]), "label": "red"} for r in listed], 2
        )

    first = dataset(("a.png", 20, "1"), ("b.png", 21, "1"), ("b.png", 21, "2"), (file, 22, "1"))
    second = dataset(("a.png", 23, "1"), ("c.png", 21, "1"))
    assert counts(bank.add(first)) == {"added": 3, "duplicates": 1}
    assert counts(bank.add(second)) == {"added": 1, "duplicates": 1}
    version = bank.info()["version"]
    assert counts(bank.add(first)) == {"unchanged": 4}
    assert counts(filled.add(photos, prune=True)) == {"unchanged": 12}
    assert (bank.info()["samples"], bank.info()["version"]) == (16, version)
    [shared] = [s for s in samples(bank) if s.id == ids.of(picture("red", 21))]
    assert sorted(each.uri for each in shared.locations) == ["b.png", "b.png", "c.png"]


def test_a_known_row_follows_its_new_label_or_meta_and_bad_vectors_are_named(on_ray):
    rows = [
        {"path": f"v{n}", "label": "a", "shelf": "1", "vector": vector}
        for n, vector in enumerate(random_vectors(4).tolist())
    ]
    bad = [rows[0] | {"path": "short", "vector": [1.0]}, {"path": "none", "label": "a"}]
    result = on_ray.add(in_blocks(rows + bad, 5), encoder="none")
    assert [each["uri"] for each in result.rejected] == ["none", "short"]

    rows[0]["label"], rows[1]["shelf"] = "b", "2"
    assert counts(on_ray.add(in_blocks(rows[:3], 2))) == {"relabelled": 2, "unchanged": 1}
    assert {
        each.uri: (s.label, json.loads(each.meta)["shelf"])
        for s in samples(on_ray)
        for each in s.locations
    } == {"v0": ("b", "1"), "v1": ("a", "2"), "v2": ("a", "1"), "v3": ("a", "1")}
    assert all(len(s.locations) == 1 for s in samples(on_ray))


def test_paths_are_listed_as_a_manifests_are(filled, on_ray, photos, tiny, monkeypatch):
    monkeypatch.chdir(photos)
    rows = [
        {"file": uri.removeprefix(f"{photos}/"), "class": label}
        for label, uri, _ in contents(filled).values()
    ]
    dataset = in_blocks([*rows, {"file": "gone.png", "class": "red"}], 5)
    assert counts(on_ray.add(dataset, encoder=tiny)) == {"added": 12, "rejected": 1}
    assert contents(on_ray) == contents(filled)

    shutil.copy(photos / "red/0000.png", photos / "copy.png")
    other = [{"image": {"bytes": None, "path": "copy.png"}, "label": "red"}]
    other += [{"image": {"bytes": picture("red", 60), "path": "new.png"}, "label": "red"}]
    assert counts(on_ray.add(in_blocks(other, 2))) == {"added": 1, "duplicates": 1}


def test_answers_and_scores_are_those_of_the_file(tmp_path):
    bank = vector_bank(tmp_path, *clusters(20))
    on_ray = raykb.Bank(bank.address)
    file = vector_file(tmp_path / "test.parquet", *clusters(5, seed=1))
    dataset = ray.data.from_blocks([pq.read_table(file)[:9], pq.read_table(file)[9:]])
    bank.classify(file, vote="majority", out=tmp_path / "answers.parquet")
    expected = pq.read_table(tmp_path / "answers.parquet")

    answers = on_ray.classify_to_dataset(dataset, vote="majority")
    found = pa.concat_tables(ray.get(answers.to_arrow_refs()))
    assert found.schema.equals(expected.schema)
    compared = ["uri", "meta", "label", "scores"]
    assert found.select(compared).to_pylist() == expected.select(compared).to_pylist()
    assert on_ray.eval(dataset).accuracy == bank.eval(file).accuracy


def test_bare_arrays_are_vectors_whose_answers_the_workers_write(tmp_path):
    bank, (queries, _) = vector_bank(tmp_path, *clusters(20)), clusters(3, seed=1)
    dataset = ray.data.from_numpy([queries[:4], queries[4:]])
    raykb.Bank(bank.address).classify_to_folder(dataset, tmp_path / "answers")
    labels = pq.read_table(tmp_path / "answers")["label"].to_pylist()
    assert labels == [answer.label for answer in bank.classify(queries)]


def test_the_data_set_runs_once_with_its_settings_and_no_row_reaches_the_driver(
    on_ray, tmp_path, monkeypatch
):
    log = tmp_path / "runs"

    def make(batch):
        with log.open("a") as file:
            file.write("run\n")
        return {"embedding": random_vectors(3000, 512), "label": ["a", "b"] * 1500}

    dataset = ray.data.range(1).map_batches(make)
    contexts = dataset.context, ray.data.DataContext.get_current()
    names = "target_max_block_size", "enable_progress_bars", "raise_original_map_exception"

    def settings():
        return [
            (c.execution_options.preserve_order, [getattr(c, n) for n in names]) for c in contexts
        ]

    before, fetched, get = settings(), [], RayRef.get

    def recorded_get(ref):
        fetched.append(get(ref))
        return fetched[-1]

    monkeypatch.setattr(RayRef, "get", recorded_get)
    assert counts(on_ray.add(dataset, encoder="none")) == {"added": 3000}
    assert log.read_text() == "run\n"
    answers = on_ray.classify_to_dataset(dataset, vote="majority")
    assert (answers.count(), log.read_text()) == (3000, "run\n" * 2)
    assert 0 < len(ray.cloudpickle.dumps(fetched)) < 3000 * 512 * 4 / 20
    fetched.clear()
    on_ray.eval(dataset, vote="majority", k=1)
    scored = pa.concat_tables(each for each in fetched if isinstance(each, pa.Table))
    assert [query["vector"] for query in scored["query"].to_pylist()] == [None] * 3000
    assert settings() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prune": True}, "prune can't tell"),
        ({"moved_from": "/old"}, "has no path"),
        ({"label_column": "kind"}, "<data set> has no label column"),
        ({"images": "."}, "does not apply to <data set>"),
        ({"encoder": None}, "does not say which encoder"),
    ],
)
def test_an_add_that_cannot_work_is_refused(on_ray, options, message):
    dataset = in_blocks([{"vector": [1.0, 2.0], "label": "a"}], 1)
    with pytest.raises(RaykbError, match=message):
        on_ray.add(dataset, **{"encoder": "none"} | options)


def test_a_data_set_needs_rows_a_call_of_its_own_and_ray(filled, on_ray, photos):
    dataset = in_blocks([{"vector": [1.0, 2.0], "label": "a"}], 1)
    with pytest.raises(RaykbError, match="has no rows"):
        on_ray.add(ray.data.from_blocks([pa.table({"path": []})]))
    with pytest.raises(RaykbError, match="only source"):
        on_ray.add(dataset, photos)
    for method in (filled.add, filled.eval, filled.classify, filled.classify_to_dataset):
        with pytest.raises(RaykbError, match='engine="local"'):
            method(dataset)
