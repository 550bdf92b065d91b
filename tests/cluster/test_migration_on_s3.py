import json
from concurrent.futures import ThreadPoolExecutor

import raykb
from raykb.bank.snapshot import Snapshot
from raykb.io import storage
from tests.cluster.traffic import upload
from tests.formats.archives import unpack


def test_racing_writers_migrate_a_bank_on_s3_and_a_purge_clears_it(s3, tmp_path):
    unpack("format-1", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    bank = raykb.Bank(upload(s3, tmp_path / "bank", "migrated"), engine="local")
    old_files = set(storage.files_under(f"{bank.address}/data"))
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda c: raykb.Bank(bank.address).relabel(label=c, to=c.upper()), ["c0", "c1"]
            )
        )
    latest = Snapshot.open(bank.address)
    assert (latest.format, latest.settings.renames) == (
        2,
        {"green": "lime", "c0": "C0", "c1": "C1"},
    )
    assert bank.info(at=expected["info"]["version"])["labels"] == expected["info"]["labels"]

    bank.purge(yes=True)
    assert old_files.isdisjoint(storage.files_under(bank.address))
    assert len(storage.files_under(f"{bank.address}/_settings")) == 1
    assert bank.info()["index"] == expected["info"]["index"]
    assert bank.search(expected["queries"], 10, exact=True).ids.tolist() == expected["neighbors"]
    assert bank.search(expected["queries"], 10).ids.shape == (len(expected["queries"]), 10)
