import numpy as np
import pytest

from raykb import RaykbError
from raykb.bank.commits import Command
from raykb.bank.schema import Content, Sample
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.records import Location
from tests.makers import clusters, vector_bank


def test_a_stored_nan_is_named_with_the_command_that_mends_the_bank(tmp_path):
    vectors, labels = clusters(20, noise=0.3)
    bank, id_ = vector_bank(tmp_path, vectors, labels), "ab" * 16
    change = Change({id_: Sample(id_, "c0", (Location("photos", "photos/a.png", label="c0"),))})
    change.contents[id_] = Content(np.full(24, np.nan, np.float16), None, None)
    writer = Writer(bank.address, Snapshot.open(bank.address).fingerprint, Command("add"))
    writer.change([id_], lambda _: (change, None))
    with pytest.raises(RaykbError, match=f"raykb remove BANK {id_}"):
        bank.classify(vectors[:1])
    bank.remove(id_)
    assert bank.classify(vectors[:1])[0].label == "c0"
