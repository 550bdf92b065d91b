"""`add --engine ray` as a process of its own, killed, interrupted and raced."""

import json

import pytest

from raykb import ids
from raykb.bank.snapshot import Snapshot
from tests.makers import class_folders, picture, put, samples
from tests.processes import Started, result_of, wait_until

EACH = 1500


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("many"), each=EACH)


def stored(bank):
    snapshot = Snapshot.find(bank.address)
    return snapshot.count() if snapshot else 0


def ids_in(*folders):
    return sorted({ids.of(file.read_bytes()) for each in folders for file in each.rglob("*.png")})


def test_a_killed_add_resumes_and_a_third_run_does_nothing(bank, many, tmp_path, tiny):
    put(tmp_path / "odd/red/copy.png", picture("red", 1))
    put(tmp_path / "odd/red/conflict.png", picture("blue", 1))
    put(tmp_path / "odd/red/broken.jpg", b"<html>")
    add = "add", bank.address, tmp_path / "odd", many, "--encoder", tiny, "--engine", "ray"
    with Started(*add, "--commit-every", 0.2) as killed:
        wait_until(lambda: stored(bank) > EACH, pause=0.02)
        killed.kill()
        killed.wait()
    survived = stored(bank)
    assert survived < 3 * EACH

    second = result_of(*add)
    assert second["encoded"] == second["added"] == 3 * EACH - survived
    assert (len(second["conflicts"]), len(second["rejected"])) == (1, 1)
    assert sorted(sample.id for sample in samples(bank)) == ids_in(many)
    third = result_of(*add)
    assert (third["encoded"], third["version"]) == (0, second["version"])


def test_ctrl_c_leaves_no_process_behind(bank, many, tiny):
    add = "add", bank.address, many, "--encoder", tiny, "--engine", "ray", "--commit-every", 0.2
    with Started(*add) as interrupted:
        wait_until(lambda: stored(bank), pause=0.02)
        assert len(interrupted.family()) > 5
        assert interrupted.press_ctrl_c() == 130
        assert interrupted.family() == []


@pytest.mark.slow
def test_two_adds_at_once_leave_no_duplicate_and_lose_nothing(bank, many, tiny):
    def start(*colors):
        options = "--encoder", tiny, "--engine", "ray", "--commit-every", 0.2, "--json"
        return Started("add", bank.address, *(many / color for color in colors), *options)

    with start("green", "red") as first, start("green", "blue") as second:
        added = [json.load(process.stdout)["added"] for process in (first, second)]
    assert sum(added) == 3 * EACH
    assert sorted(sample.id for sample in samples(bank)) == ids_in(many)
