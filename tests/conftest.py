import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import raykb
from raykb.pipelines import steps
from tests import makers

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ.pop("RAY_ADDRESS", None)
os.environ["HF_HUB_OFFLINE"] = "1"  # `make setup` has downloaded the weights.
pytest.register_assert_rewrite("tests.processes")


@pytest.fixture(scope="session")
def data():
    """The folder with clothing/, awkward/ and cifar-100/, which are not part of the project."""
    if not os.environ.get("RAYKB_TEST_DATA"):
        pytest.skip("RAYKB_TEST_DATA is not set")
    return Path(os.environ["RAYKB_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The name of a small random encoder, good enough to tell colors apart."""
    return makers.tiny_model(tmp_path_factory.mktemp("tiny"), seed=0, channels=32)


@pytest.fixture(scope="session")
def other_tiny(tmp_path_factory):
    """Another one, with longer vectors."""
    return makers.tiny_model(tmp_path_factory.mktemp("other"), seed=1, channels=48)


@pytest.fixture
def bank(tmp_path):
    return raykb.Bank(tmp_path / "bank", engine="local")


@pytest.fixture
def row_by_row(monkeypatch):
    """Makes each row a batch of its own, so that a small job can be cut off at any row."""
    monkeypatch.setattr(steps, "_BATCH_WEIGHT", 0)


@pytest.fixture
def photos(tmp_path):
    """Four pictures each in red/, green/ and blue/."""
    return makers.class_folders(tmp_path / "photos")


@pytest.fixture
def filled(bank, photos, tiny):
    bank.add(photos, encoder=tiny)
    return bank


@pytest.fixture(scope="session")
def clothing(data, tmp_path_factory):
    bank = raykb.Bank(tmp_path_factory.mktemp("clothing"), engine="local")
    bank.add(data / "clothing/train")
    return bank


@pytest.fixture(scope="session")
def cifar(data, tmp_path_factory):
    bank = raykb.Bank(tmp_path_factory.mktemp("cifar"), engine="local")
    bank.add(data / "cifar-100/train.parquet", encoder="clip-vit-b32")
    return bank


@pytest.fixture(scope="session")
def cifar_answers(cifar, data):
    """The label and neighbors' ids for each test vector, from one shard in this process."""
    answers = cifar.classify_each(data / "cifar-100/test.parquet", vote="majority", shards=1)
    return [(answer.label, [each.id for each in answer.neighbors]) for answer in answers]


@pytest.fixture
def page():
    """A page in the system's Chromium."""
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)
        yield chromium.new_page(viewport={"width": 1400, "height": 900})
        chromium.close()
