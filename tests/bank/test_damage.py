"""A damaged file is named, and the way back that the message gives works."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import raykb
from raykb import RaykbError
from raykb.cli import main
from tests.makers import clusters, random_vectors, vector_bank, vector_file

HARMS = {
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "deleted": Path.unlink,
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
}


def files_in(bank, folder):
    return {file for file in Path(bank.address, folder).rglob("*") if file.is_file()}


def complaint(action):
    with pytest.raises(RaykbError) as raised:
        action()
    return str(raised.value)


def search(bank, dimension=8):
    return raykb.Bank(bank.address, engine="local").search(np.ones(dimension), k=100).uris[0]


def follow(message):
    """Runs the command that ends a message."""
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(re.search(": raykb (.*)$", message)[1]))
    assert ended.value.code == 0


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("step", ["add", "relabel", "remove"])
def test_restoring_the_named_version_mends_the_bank(tmp_path, harm, step):
    bank = vector_bank(tmp_path / "a folder", random_vectors(9), None)
    more = vector_file(tmp_path / "more.parquet", random_vectors(3, seed=1), first=9)
    folder, change, count = {
        "add": ("data", lambda: bank.add(more), 12),
        "relabel": ("data", lambda: bank.relabel("v1", to="other"), 9),
        "remove": ("_deletions", lambda: bank.remove("v1"), 8),
    }[step]
    before = files_in(bank, folder)
    broken = change().version
    [file] = files_in(bank, folder) - before
    HARMS[harm](file)

    assert str(file) in complaint(lambda: bank.export(tmp_path / "all.parquet"))
    message = complaint(lambda: search(bank))
    assert message.startswith(str(file))
    follow(message)
    assert len(search(bank)) == 9
    assert "does without it" in complaint(lambda: bank.restore(broken))
    change()
    bank.purge(yes=True)
    assert len(search(bank)) == count


@pytest.mark.parametrize("harm", HARMS)
def test_restoring_the_named_version_mends_the_settings(tmp_path, harm):
    bank = vector_bank(tmp_path, random_vectors(9), ["a"] * 9)
    bank.relabel(label="a", to="b")
    copy = raykb.Bank(shutil.copytree(bank.address, tmp_path / "copy"))  # Nothing of it is cached.
    [file] = files_in(copy, "_settings")
    HARMS[harm](file)
    message = complaint(copy.info)
    assert message.startswith(str(file))
    follow(message)
    assert copy.info()["labels"] == {"a": 9}


def test_after_a_purge_only_a_backup_or_the_sources_help(tmp_path):
    bank = vector_bank(tmp_path, random_vectors(9), None)
    bank.purge(yes=True)
    [file] = files_in(bank, "data")
    backup = file.read_bytes()
    HARMS["cut"](file)
    message = complaint(lambda: search(bank))
    assert f"{file} has {len(backup) // 2:,} bytes in place of {len(backup):,}" in message
    assert "backup" in message and "restore" not in message
    file.write_bytes(backup)
    assert len(search(bank)) == 9


@pytest.mark.parametrize(
    ("harm", "suffix"), [("cut", ".codes"), ("cut", ".npz"), ("deleted", ".npz")]
)
def test_a_damaged_index_is_built_again(tmp_path, harm, suffix):
    bank = vector_bank(tmp_path, *clusters(700))
    bank.index()
    [file] = (each for each in files_in(bank, "_index") if each.suffix == suffix)
    # In a copy, as this process remembers the quantiser that it has read.
    copy = raykb.Bank(Path(bank.address).rename(tmp_path / "copy"))
    HARMS[harm](file := Path(copy.address, file.relative_to(bank.address)))
    message = complaint(lambda: search(copy, 24))
    assert message.startswith(str(file))
    follow(message)
    assert len(search(copy, 24)) == 100


@pytest.mark.parametrize("pattern", ["_versions/*.manifest", "_refs/tags/*"])
def test_a_damaged_version_or_tag_can_be_moved_away(tmp_path, pattern):
    bank = vector_bank(tmp_path, random_vectors(9), None)
    bank.tag("first")
    bank.remove("v0")
    HARMS["cut"](file := min(Path(bank.address).glob(pattern)))
    message = complaint(bank.history)
    assert message.startswith(str(file)) and "move it out" in message
    file.unlink()
    assert len(bank.history()) >= 2
    assert bank.remove("v1").changed == 1
