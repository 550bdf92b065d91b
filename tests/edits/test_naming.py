"""The text vectors of a bank's classes, and `describe`, with the default encoder."""

import json
import shutil
from pathlib import Path

import pytest

import raykb
from raykb import RaykbError
from raykb.bank.class_texts import ClassTexts
from raykb.bank.snapshot import Snapshot
from raykb.encoders import text
from raykb.errors import DamagedError
from tests.makers import class_folders, picture, random_vectors, vector_file
from tests.processes import run

YELLOW = 220, 220, 30


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    raykb.Bank(folder / "bank", engine="local").add(class_folders(folder / "photos", each=2))
    return folder


@pytest.fixture
def named(original, tmp_path):
    return raykb.Bank(shutil.copytree(original / "bank", tmp_path / "bank"), engine="local")


@pytest.fixture
def asked(monkeypatch):
    """The texts that have been encoded."""
    texts, encode = [], text.encode
    monkeypatch.setattr(text, "encode", lambda f, some: texts.extend(some) or encode(f, some))
    return texts


def phrases(bank):
    return set(ClassTexts.of(Snapshot.open(bank.address)).vectors)


def test_a_query_and_a_repeated_add_encode_no_text(named, original, asked):
    version = named.info()["version"]
    [answer] = named.classify(picture("blue", 50))
    assert (answer.label, set(answer.name_scores)) == ("blue", {"red", "green", "blue"})
    assert named.add(original / "photos").version == version
    assert asked == []
    assert [entry.description for entry in named.history()] == ["add photos", "create"]


def test_article_numbers_cost_no_text_encoding(bank, tmp_path, asked):
    labels = [f"{kind}{n:06}" for n in range(500) for kind in ("", "SKU-", "item ")]
    file = vector_file(tmp_path / "v.parquet", random_vectors(1500, 768), labels)
    bank.add(file, encoder="siglip2-b16")
    assert asked == ["a photo of a item."]


def test_only_a_new_label_is_encoded_and_undo_takes_it_back(named, asked):
    edited = named.relabel(label="red", to="crimson")
    assert asked == ["a photo of a crimson."]
    assert edited.version == named.info()["version"]
    assert "crimson" in named.classify(picture("red", 50))[0].name_scores
    named.restore(edited.previous)
    assert phrases(named) == {"red", "green", "blue"}


def test_a_description_makes_a_class_until_it_is_dropped(named):
    query = picture(YELLOW, 50)
    assert named.describe("17", "yellow square").changed == 1
    assert named.describe("17", " yellow square").changed == 0
    assert named.info()["descriptions"] == {"17": "yellow square"}
    for vote in ("ridge", "zero-shot"):
        assert [a.label for a in named.classify([query, picture()], vote=vote)] == ["17", "red"]
    assert named.describe("17", "").changed == 1
    assert named.classify(query)[0].label != "17"


def test_a_class_without_images_is_renamed_and_removed_like_any_other(named):
    named.describe("sun", "yellow square")
    assert named.remove(label="sun", dry_run=True).changed == 1
    named.relabel(label="sun", to="star")
    assert named.classify(picture(YELLOW, 50))[0].label == "star"
    named.remove(label="star")
    assert named.info()["descriptions"] == {}


def test_a_description_follows_a_rename_and_goes_with_the_last_image(named, original):
    named.describe("sun", "yellow square")
    named.relabel(original / "photos/red/0000.png", to="sun")
    named.relabel(label="sun", to="star")
    assert named.info()["descriptions"] == {"star": "yellow square"}
    named.remove(label="star")
    assert named.info()["descriptions"] == {}
    assert "star" not in named.classify(picture(YELLOW, 50))[0].scores


def test_a_purge_erases_the_words_of_a_removed_class_and_add_leaves_them_out(named, original):
    named.describe("green", "confidential prototype")
    named.describe("waiting", "yellow square")
    named.remove(label="green")
    named.purge(yes=True)
    named.add(original / "photos")
    assert phrases(named) == {"red", "blue", "yellow square"}
    files = [file for file in Path(named.address).rglob("*") if file.is_file()]
    assert not [file for file in files if b"confidential" in file.read_bytes()]
    assert len([file for file in files if file.suffix == ".parquet"]) == 1


def test_a_reindex_encodes_names_and_descriptions_again(named):
    named.describe("17", "yellow square")
    named.reindex("clip-vit-b32")
    stored = ClassTexts.of(Snapshot.open(named.address)).vectors
    assert {phrase: len(v) for phrase, v in stored.items()} == dict.fromkeys(
        ["red", "green", "blue", "yellow square"], 512
    )


def test_an_edit_holds_without_the_text_model_and_the_next_add_names_it(
    named, original, monkeypatch, caplog
):
    def unavailable(fingerprint, texts):
        raise RaykbError("Can't download the weights.")

    with monkeypatch.context() as patched:
        patched.setattr(text, "encode", unavailable)
        assert named.relabel(label="red", to="crimson").changed == 2
    assert "Can't download the weights." in caplog.text
    assert named.classify(picture("red", 50))[0].label == "crimson"
    named.add(original / "photos")
    assert "crimson" in phrases(named)


def test_a_damaged_file_of_names_is_named(named):
    named.relabel(label="red", to="crimson")
    file = Path(named.address, Snapshot.open(named.address).settings.text_files[-1])
    file.write_bytes(b"")
    with pytest.raises(DamagedError, match=f"{file.name} is damaged.*raykb restore"):
        ClassTexts.of(Snapshot.open(named.address))


def test_describe_on_the_command_line(named):
    done = run("describe", named.address, "greem", "a =woolen <b>hat")
    assert "no image yet" in done.stdout
    assert "Did you mean the class 'green'?" in done.stdout
    assert "a =woolen <b>hat" in run("info", named.address).stdout
    assert json.loads(run("describe", named.address, "greem", "", "--json").stdout)["changed"] == 1


def test_a_description_that_would_do_nothing_is_refused(named, photos, tiny, tmp_path):
    with pytest.raises(RaykbError, match="may have 300 characters"):
        named.describe("red", "very " * 100)
    other = raykb.Bank(tmp_path / "other", engine="local")
    other.add(photos, encoder=tiny)
    with pytest.raises(RaykbError, match="reads no text"):
        other.describe("red", "a red square")
