import asyncio
import json

import numpy as np
import pytest

import raykb
from raykb.io import storage
from raykb.records import Location, Record
from raykb.serving.http.answer_log import AnswerLog
from raykb.vote.options import VoteOptions
from tests.makers import clusters, vector_file


def test_edits_tags_an_index_and_a_purge(s3, tmp_path):
    vectors, labels = clusters(1000)
    bank = raykb.Bank("s3://raykb/mended", engine="local")
    bank.add(vector_file(tmp_path / "v.parquet", vectors, labels), encoder="none")
    assert bank.index().indexed == 6000
    bank.tag("before")
    bank.relabel("v1", to="other")
    bank.remove("v0")
    assert [entry.tags for entry in bank.history(3)] == [[], [], ["before"]]
    assert bank.search(vectors[0], 1, at="before").uris.tolist() == [["v0"]]

    old = {
        file for file in storage.files_under(bank.address) if file.endswith((".lance", ".codes"))
    }
    assert bank.purge(yes=True).tags_dropped == ["before"]
    assert old and old.isdisjoint(storage.files_under(bank.address))
    found = raykb.Bank(bank.address).search(vectors[:2], 5)
    assert ("v0" in found.uris, found.labels[1, 0]) == (False, "other")


def test_an_output_replaces_only_an_earlier_one_that_is_no_source(s3, tmp_path):
    bank, copy = raykb.Bank("s3://raykb/exported"), raykb.Bank("s3://raykb/imported")
    bank.add(vector_file(tmp_path / "v.parquet", *clusters(2)), encoder="none")
    for _ in range(2):
        bank.export(file := "s3://raykb/shards/a.parquet")
    copy.add("s3://raykb/shards/")
    for write, message in (
        (lambda: copy.export(file), "the source"),
        (lambda: bank.classify("s3://raykb/shards", out=file), "the source"),
        (lambda: bank.classify(np.ones((1, 24)), out=file), "no earlier file of answers"),
        (lambda: bank.export(f"{copy.address}/data/a.parquet"), "inside the bank"),
    ):
        with pytest.raises(raykb.RaykbError, match=message):
            write()


def test_answers_are_logged_to_a_folder(s3):
    async def log():
        kept, query = AnswerLog("s3://raykb/answers"), Record(Location("", "q"), vector=np.ones(2))
        await kept.append([query], [raykb.Failure("q", "damaged")], VoteOptions.of())
        await kept.flush()

    asyncio.run(log())
    [file] = storage.files_under("s3://raykb/answers")
    assert json.loads(storage.read(file))["error"] == "damaged"
