import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpacks what release 0.1.0 wrote, and gives what it read back."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)  # The bank names its encoder by a relative path.
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def stored(expected, bank):
    return bank
