import csv
import json

import pyarrow.parquet as pq
import pytest

from raykb import RaykbError
from tests.makers import picture, put


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


READERS = {
    "jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
    "parquet": lambda path: pq.read_table(path).to_pylist(),
    "csv": read_csv,
}


@pytest.mark.parametrize("suffix", READERS)
def test_files_hold_answers_and_failures(filled, tmp_path, suffix):
    filled.classify([picture("red", 50), b""], k=3, out=(out := tmp_path / f"new/out.{suffix}"))
    answer, failure = READERS[suffix](out)
    assert (answer["label"], failure["error"]) == ("red", "the file is empty")
    assert "photos/red/" in str(answer["neighbors"])


def test_a_label_is_no_formula_in_a_spreadsheet(bank, photos, tiny, tmp_path):
    bank.add(photos, label="=1+1", encoder=tiny)
    bank.classify(picture(), out=tmp_path / "out.csv")
    assert read_csv(tmp_path / "out.csv")[0]["label"] == "'=1+1"


def test_a_failed_job_leaves_an_earlier_file_alone(filled, tmp_path):
    filled.classify(picture(), out=(out := tmp_path / "out.jsonl"))
    earlier = out.read_text()
    with pytest.raises(RaykbError, match="needs an encoder that reads text"):
        filled.classify(picture("blue"), out=out, vote="zero-shot")
    assert out.read_text() == earlier


def test_answers_never_overwrite_their_source(filled, photos):
    manifest = put(photos / "list.csv", "path\nred/0000.png")
    with pytest.raises(RaykbError, match="would overwrite the source"):
        filled.classify(manifest, out=manifest)
