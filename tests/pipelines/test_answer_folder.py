import pyarrow.parquet as pq
import pytest

from raykb import RaykbError
from raykb.pipelines import chunks
from tests.ingest.test_repeating_add import run
from tests.makers import clusters, put, vector_bank, vector_file, watched


def names_in(folder):
    return {file.name for file in folder.iterdir()}


def test_a_folder_holds_the_same_answers_as_one_file_in_the_same_order(tmp_path, monkeypatch):
    bank = vector_bank(tmp_path, *clusters(5))
    queries = vector_file(tmp_path / "queries.parquet", *clusters(700, seed=1))
    bank.classify(queries, vote="majority", out=tmp_path / "one.parquet")
    monkeypatch.setattr(chunks, "FRAGMENT_ROWS", 1500)
    result = bank.classify_to_folder(queries, tmp_path / "many", vote="majority")
    expected = pq.read_table(tmp_path / "one.parquet")
    assert pq.read_table(tmp_path / "many").equals(expected)
    assert (result.answered, result.failed) == (4200, 0)
    assert result.unknown == sum(expected["unknown"].to_pylist())
    assert len(names_in(tmp_path / "many") - {"_SUCCESS"}) == result.files > 1


def test_the_command_takes_a_final_slash_for_a_folder(filled, photos, tmp_path):
    put(photos / "red/broken.jpg", b"<html>")
    printed = run("classify", filled.address, photos, "--out", f"{tmp_path}/out/", "--json")
    assert '"answered": 12' in printed and '"failed": 1' in printed
    assert pq.read_table(tmp_path / "out")["error"].null_count == 12


def test_new_answers_replace_earlier_ones(filled, photos, tmp_path):
    filled.classify_to_folder(photos, tmp_path / "out")
    filled.classify_to_folder(photos / "red", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["label"].to_pylist() == ["red"] * 4


def test_a_failed_job_leaves_the_earlier_answers(tmp_path):
    bank = vector_bank(tmp_path, *clusters(5))
    bank.classify_to_folder(clusters(1)[0], tmp_path / "out", vote="majority")
    earlier = names_in(tmp_path / "out")

    def interrupt():
        raise KeyboardInterrupt

    failing = watched(bank, "Classifying", 2048, interrupt)
    with pytest.raises(KeyboardInterrupt):
        failing.classify_to_folder(clusters(500)[0], tmp_path / "out", vote="majority")
    assert names_in(tmp_path / "out") == earlier > {"_SUCCESS"}


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("photos", "is a source"),
        ("photos/blue", "holds 0000.png"),
        ("bank", "is a bank"),
        ("bank/data", "inside the bank"),
    ],
)
def test_a_folder_with_other_files_is_refused(filled, photos, tmp_path, folder, message):
    before = names_in(tmp_path / folder)
    with pytest.raises(RaykbError, match=message):
        filled.classify_to_folder(photos, tmp_path / folder)
    assert names_in(tmp_path / folder) == before
