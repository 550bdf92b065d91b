"""Banks whose names mean something in a URL."""

import os
from pathlib import Path

import lance
import numpy as np
import pytest
from pyarrow import fs

import raykb
from raykb import RaykbError
from raykb.bank.addresses import EXACT_KEY
from tests.cluster.traffic import upload
from tests.makers import clusters, random_vectors, vector_bank, vector_file

NAMES = ["shop#2", "shop?v=2", "sh%6Fp", "shop "]


def keys(s3, prefix):
    selector = fs.FileSelector(f"raykb/{prefix}", recursive=True)
    return {info.path for info in s3.files.get_file_info(selector) if info.is_file}


def use_and_purge(bank, photos, tiny, other_tiny):
    bank.add(photos, encoder=tiny)
    bank.tag("before")
    bank.reindex(other_tiny)
    bank.remove(photos / "red/0000.png")
    assert bank.purge(yes=True).erased == 1
    assert bank.info()["samples"] == 11


@pytest.mark.parametrize("name", NAMES)
def test_a_bank_on_s3_keeps_to_its_own_prefix(s3, name, photos, tiny, other_tiny, tmp_path):
    top = tmp_path.name
    plain = raykb.Bank(f"s3://raykb/{top}/shop")
    plain.add(vector_file(tmp_path / "v.parquet", random_vectors(3)), encoder="none")
    before = keys(s3, top)
    use_and_purge(raykb.Bank(f"s3://raykb/{top}/{name}"), photos, tiny, other_tiny)
    own = keys(s3, f"{top}/{name}")
    assert keys(s3, top) - own == before
    assert not any(b"red/0000.png" in s3.files.open_input_file(key).read() for key in own)


def test_a_local_bank_keeps_to_its_own_folder(photos, tiny, other_tiny, tmp_path):
    name = "".join(NAMES)
    use_and_purge(raykb.Bank(tmp_path / "banks" / name), photos, tiny, other_tiny)
    assert os.listdir(tmp_path / "banks") == [name]
    files = filter(Path.is_file, (tmp_path / "banks").rglob("*"))
    assert not any(b"red/0000.png" in file.read_bytes() for file in files)


def upload_split(s3, bank, address, root):
    """Lays a bank out as raykb 0.1 did: the index at its address, and Lance's files at `root`."""
    lance.dataset(bank.address).update_schema_metadata({EXACT_KEY.decode(): None})
    for file in filter(Path.is_file, Path(bank.address).rglob("*")):
        path = file.relative_to(bank.address)
        prefix = address if path.parts[0] == "_index" else root
        with s3.files.open_output_stream(f"raykb/{prefix}/{path}") as stream:
            stream.write(file.read_bytes())
    return raykb.Bank(f"s3://raykb/{address}")


@pytest.mark.parametrize(("name", "root"), [("a#1", "a"), ("b%20c", "b c")])
def test_a_split_bank_opens_whole_and_is_purged_in_both_places(s3, tmp_path, name, root):
    vectors, labels = clusters(700)
    local, top = vector_bank(tmp_path, vectors, labels), tmp_path.name
    local.index()
    bank = upload_split(s3, local, f"{top}/{name}", f"{top}/{root}")
    assert bank.info()["index"] == local.info()["index"]
    assert bank.search(vectors[7], 1).uris.tolist() == [["v7"]]

    bank.remove("v7")
    old = {key for key in keys(s3, top) if key.endswith((".lance", ".codes"))}
    with s3.files.open_output_stream(left := f"raykb/{top}/{root}/data/killed.lance") as stream:
        stream.write(b"what a killed add left")
    bank.purge(yes=True)
    assert keys(s3, top).isdisjoint({*old, left})
    found = raykb.Bank(bank.address).search(vectors[7:9], 1).uris
    assert (found[0, 0] != "v7", found[1, 0]) == (True, "v8")


def test_a_bank_that_was_copied_from_a_disk_can_be_purged(s3, tmp_path):
    bank = raykb.Bank(upload(s3, vector_bank(tmp_path, random_vectors(9), None).address, "copied"))
    bank.remove("v0")
    bank.purge(yes=True)
    assert [entry.description for entry in bank.history()] == ["purge"]


def test_an_old_bank_that_may_be_the_one_meant_is_named_and_left_alone(s3, tmp_path):
    bank = upload_split(s3, vector_bank(tmp_path, random_vectors(9), None), "old/a#1", "old/a")
    before = keys(s3, "old")
    for action in (bank.info, lambda: bank.purge(yes=True), lambda: bank.add(tmp_path)):
        with pytest.raises(RaykbError, match=r"call it s3://raykb/old/a\."):
            action()
    assert keys(s3, "old") == before
    assert raykb.Bank("s3://raykb/old/a").info()["samples"] == 9


@pytest.mark.parametrize("name", ["a\\b", "a//b", "a\tb"])
def test_a_name_that_lance_cannot_keep_is_refused(s3, tmp_path, name):
    source = vector_file(tmp_path / "v.parquet", random_vectors(3))
    with pytest.raises(RaykbError, match="A bank can't be at"):
        raykb.Bank(f"s3://raykb/unfit/{name}").add(source, encoder="none")


def test_a_cut_object_is_named(s3, tmp_path):
    bank = raykb.Bank("s3://raykb/cut")
    bank.add(vector_file(tmp_path / "v.parquet", random_vectors(900)), encoder="none")
    [key] = keys(s3, "cut/data")
    whole = s3.files.open_input_file(key).read()
    for size in (100, len(whole) - 100):
        with s3.files.open_output_stream(key) as stream:
            stream.write(whole[:size])
        with pytest.raises(RaykbError, match=f"s3://{key} has .* raykb restore"):
            raykb.Bank(bank.address).search(np.ones(8))
