import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raykb import RaykbError, ids
from tests.makers import (
    assert_encoded_by,
    counts,
    labels_by_name,
    picture,
    random_vectors,
    samples,
    vector_bank,
    vector_file,
)

RED = ids.of(picture("red", 0))


@pytest.mark.usefixtures("row_by_row")
def test_history_has_one_entry_a_command(bank, tmp_path):
    file = vector_file(tmp_path / "v.parquet", random_vectors(16))
    added = bank.add(file, encoder="none", commit_every=1e-9)
    edits = bank.relabel("v0", to="x"), bank.remove(label="c1"), bank.relabel(label="x", to="y")
    bank.tag("checked", added.version)
    assert [(e.version, e.description, e.samples, e.tags) for e in bank.history()] == [
        (edits[2].version, "rename x to y", 13, []),
        (edits[1].version, "remove 3 samples of c1", 13, []),
        (edits[0].version, "relabel 1 sample of c0 to x", 16, []),
        (added.version, "add v.parquet", 16, ["checked"]),
        (1, "create", 0, []),
    ]
    [latest] = bank.history(limit=1)
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(latest.time)
    assert 0 <= age.total_seconds() < 60


def test_readers_take_a_version_or_a_tag(filled):
    version = filled.tag("live")["version"]
    filled.relabel(label="red", to="crimson")
    for at in (version, str(version), "live"):
        [answer] = filled.classify(picture("red", 50), at=at)
        assert (answer.label, answer.version) == ("red", version)
        assert "red" in filled.info(at=at)["labels"]
    filled.tag("live")
    assert "crimson" in filled.info(at="live")["labels"]
    filled.tag("live", delete=True)
    for at, message in (("live", "no tag 'live'"), (99, "99 does not exist"), (0, "0 does not")):
        with pytest.raises(RaykbError, match=message):
            filled.info(at=at)


@pytest.mark.parametrize("name", ["7", "", "a b", "../up", ".hidden", "a..b", "a.", "a.lock"])
def test_a_name_that_cannot_be_a_tag_is_refused(tmp_path, name):
    with pytest.raises(RaykbError, match="can't be a tag"):
        vector_bank(tmp_path, random_vectors(2), None).tag(name)


def test_restore_adds_a_version_and_takes_decisions_back(filled, photos):
    before, version = samples(filled), filled.info()["version"]
    filled.remove(RED)
    last = filled.relabel(label="blue", to="navy").version
    restored = filled.restore(version)
    assert (restored.version, restored.changed, samples(filled)) == (last + 1, 5, before)
    assert counts(filled.add(photos)) == {"unchanged": 12}
    filled.restore(restored.previous)
    assert filled.info()["labels"] == {"green": 4, "navy": 4, "red": 3}


def test_restore_crosses_a_reindex(filled, photos, tiny, other_tiny):
    first = filled.remove(photos / "blue/0000.png")
    second = filled.reindex(other_tiny)
    assert (second.encoded, filled.add(photos).overridden) == (11, 1)
    assert [entry.version for entry in filled.history(2)] == [second.version, first.version]
    with pytest.raises(RaykbError, match="can only be restored whole"):
        filled.restore(first.previous, photos / "blue/0000.png")
    for version, encoder in ((first.previous, tiny), (second.version, other_tiny)):
        filled.restore(version)
        assert_encoded_by(filled, encoder, [picture("red", 0)])
        assert filled.classify(picture("red", 0), k=1)[0].neighbors[0].distance < 1e-4


@given(st.lists(st.tuples(st.sampled_from("xyRUW"), st.integers(0, 5), st.integers(0)), max_size=8))
def test_any_edits_and_undoings_match_a_plain_model(tmp_path_factory, steps):
    vectors = random_vectors(6)
    bank = vector_bank(tmp_path_factory.mktemp("model"), vectors, None)
    names = {sample.locations[0].uri: sample.id for sample in samples(bank)}
    states = {2: (now := labels_by_name(bank))}
    for action, number, pick in steps:
        name, past, now = f"v{number}", list(states)[pick % len(states)], dict(now)
        if action == "W":
            edited, now = bank.restore(past), states[past]
        elif action == "U":
            edited, now[name] = bank.restore(past, names[name]), states[past][name]
        elif action == "R":
            edited, now[name] = bank.remove(names[name]), None
        elif now[name]:
            edited, now[name] = bank.relabel(names[name], to=action), action
        else:
            continue
        states[edited.version] = now
        found = bank.search(vectors[number], k=6, shards=2)
        assert dict(zip(found.uris[0], found.labels[0], strict=True)) == {
            name: label for name, label in now.items() if label
        }
        assert not now[name] or found.distances[0, 0] < 1e-6
