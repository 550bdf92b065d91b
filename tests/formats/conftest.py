import json
from pathlib import Path

import pytest

import raykb
from tests.formats.archives import unpack


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpacks what release 0.1.0 wrote, and gives what it read back."""
    unpack("format-1", tmp_path)
    monkeypatch.chdir(tmp_path)  # The bank names its encoder by a relative path.
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def stored(expected, bank):
    return bank


@pytest.fixture
def mended_facts(expected):
    """Unpacks a second bank in format 1, and gives its rows as they are stored.

    It has stale locations, decisions on absent files, a finished reindex and an unfinished one.
    """
    unpack("format-1-mended", ".")
    return json.loads(Path("mended.json").read_text())


@pytest.fixture
def mended(mended_facts):
    return raykb.Bank("mended", engine="local")
