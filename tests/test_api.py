import inspect
import io
import re

import numpy as np
import pytest
from PIL import Image

import raykb
from raykb import RaykbError
from tests.makers import picture, put, random_vectors, stored_vectors, vector_file


def test_queries_of_any_kind_come_back_in_order(filled, tmp_path):
    queries = [
        put(tmp_path / "upload", picture("green", 50)),
        b"not a picture",
        picture("blue", 51),
        Image.open(io.BytesIO(picture("red", 52))),
    ]
    green, failure, blue, red = filled.classify(queries, k=3)
    assert [green.label, blue.label, red.label] == ["green", "blue", "red"]
    assert failure == raykb.Failure("image 1", "not an image in a format that raykb reads")
    assert green.uri == str(queries[0])
    assert green.neighbors[0].uri.startswith(str(tmp_path / "photos/green"))


def test_a_stored_vector_finds_itself(filled):
    ids, vectors = stored_vectors(filled)
    found = filled.search(vectors, k=2, exact=True)
    assert found.ids[:, 0].tolist() == ids
    assert [each.neighbors[0].id for each in filled.classify(vectors.tolist(), k=1)] == ids
    assert found.distances.shape == (12, 2)
    assert found.distances[:, 0] == pytest.approx(0, abs=1e-12)


def test_k_above_the_banks_size_uses_every_sample(filled):
    [answer] = filled.classify(picture("blue", 50), k=1000, vote="majority", shards=20)
    assert (answer.label, len(answer.neighbors)) == ("blue", 12)
    assert len(filled.classify(picture(), k=1000, evidence=1000, shards=20)[0].neighbors) == 12


@pytest.mark.parametrize(
    ("vectors", "k", "message"),
    [
        (np.ones((1, 31)), 1, "length 31, but the bank's have length 32"),
        ([[1] * 32, [np.nan] * 32], 1, "Vector 1 holds NaN"),
        (np.zeros(32), 1, "only zeros"),
        ([[1] * 32, [1]], 1, "list of 32 numbers"),
        (np.ones(32), 0, "k must be from 1"),
        (np.ones(32), 1001, "limit of 1000"),
    ],
)
def test_a_bad_search_names_its_cause(filled, vectors, k, message):
    with pytest.raises(RaykbError, match=message):
        filled.search(vectors, k)


def test_a_bank_keeps_to_its_encoder(filled, photos, other_tiny):
    with pytest.raises(RaykbError, match=r"The bank's encoder is .*, not .*other"):
        filled.add(photos, encoder=other_tiny)
    with pytest.raises(RaykbError, match="made square by crop"):
        filled.add(photos, fit="pad")


def test_a_bank_without_an_encoder_takes_no_images(bank, photos, tmp_path):
    bank.add(vector_file(tmp_path / "v.parquet", random_vectors(3)), encoder="none")
    for use in (bank.add, bank.classify):
        with pytest.raises(RaykbError, match="takes vectors, not images"):
            use(photos)


def test_a_job_keeps_its_version_while_the_bank_moves_on(bank, tmp_path):
    version = bank.add(
        vector_file(tmp_path / "a.parquet", [[1, 0]], ["old"]), encoder="none"
    ).version
    answers = bank.classify_each(np.tile([0.0, 1.0], (3000, 1)), k=1)
    next(answers)
    bank.add(vector_file(tmp_path / "b.parquet", [[0, 1]], ["new"]))
    assert {(answer.label, answer.version) for answer in answers} == {("old", version)}


def test_answers_as_a_data_set_need_a_ray_that_the_caller_started(filled, photos):
    with pytest.raises(RaykbError, match=r"Call ray\.init\(\) first"):
        raykb.Bank(filled.address).classify_to_dataset(photos)


@pytest.mark.parametrize(
    "documented",
    [raykb.Bank, *(f for n, f in vars(raykb.Bank).items() if callable(f) and n[0] != "_")],
    ids=lambda documented: documented.__name__,
)
def test_a_docstring_describes_each_argument_in_order_and_no_other(documented):
    arguments = [name for name in inspect.signature(documented).parameters if name != "self"]
    described = inspect.getdoc(documented).partition("\nArgs:\n")[2]
    assert re.findall(r"^    \**(\w+): \S", described, re.MULTILINE) == arguments
