"""Two encoders as one, and the names of encoders."""

import numpy as np
import pytest

import raykb
from raykb import RaykbError, encoders
from raykb.encoders import Fingerprint, names, text
from raykb.io import images
from tests.makers import picture, stored_vectors, tiny_model


def vector_of(name, data):
    fingerprint = encoders.describe(name)
    return encoders.load(fingerprint)(fingerprint.pixels(images.decode(data))[None])[0]


def test_each_part_sees_the_picture_in_its_own_size(tiny):
    other, data = "timm:resnet18.a1_in1k@64", picture("green", size=(90, 50))
    assert encoders.describe(other).input_shape == (64, 64, 3)
    expected = np.concatenate([vector_of(tiny, data), vector_of(other, data)]) / 2**0.5
    assert vector_of(f"{tiny}+{other}", data) == pytest.approx(expected, abs=1e-6)


def test_a_bank_of_two_encoders_is_added_to_exported_and_reindexed(
    bank, photos, tiny, other_tiny, tmp_path
):
    both = f"{tiny}+{other_tiny}"
    bank.add(photos, encoder=both)
    assert stored_vectors(bank)[1].shape == (12, 80)
    assert bank.classify(picture("blue", 50), report=tmp_path / "r.html")[0].label == "blue"
    assert bank.reindex(both).encoded == 0
    with pytest.raises(RaykbError, match="don't mix"):
        bank.add(photos, encoder=f"{other_tiny}+{tiny}")
    bank.export(file := tmp_path / "both.parquet")
    copy = raykb.Bank(tmp_path / "copy", engine="local")
    copy.add(file)
    assert copy.classify(picture("red", 50))[0].label == "red"
    assert bank.reindex(both, fit="pad").encoded == 12
    assert [part["fit"] for part in bank.info()["fingerprint"]["parts"]] == ["pad", "pad"]


def test_a_text_meets_only_the_part_that_reads_text(tiny):
    joined = encoders.describe(f"{tiny}+siglip2-b16", precision="fast")
    assert Fingerprint.from_json(joined.to_json()) == joined
    [alone] = text.encode(encoders.describe("siglip2-b16"), ["a hat"])
    assert text.encode(joined, ["a hat"])[0] == pytest.approx([*[0] * 32, *alone], abs=1e-6)


def test_a_plus_in_a_folders_name_joins_nothing(tmp_path):
    name = tiny_model(tmp_path / "c++ model")
    assert names.parts_of(f"{name}+dinov2-s") == [name, "dinov2-s"]
    assert encoders.describe(name).dimension == 32


@pytest.mark.parametrize(
    ("name", "message"), [("dinov2-s+dinov2-s", "twice"), ("dinov2-s+dino", "no encoder")]
)
def test_a_wrong_pair_is_refused(name, message):
    with pytest.raises(RaykbError, match=message):
        encoders.describe(name)
