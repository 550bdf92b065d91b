"""An encoder that gives NaN or zeros for some images."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raykb
from raykb.errors import MissingOriginalsError
from tests.encoders.test_preprocessing import timm_model
from tests.makers import put, stored_vectors
from tests.processes import serving


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Overflows on any blue, and gives only zeros for black."""
    return timm_model(tmp_path_factory.mktemp("fragile"), mean=(0, 0, 0), std=(1, 1, 1e-40))


def plain(color):
    Image.new("RGB", (8, 8), color).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def colors(tmp_path):
    for name in ("red", "maroon", "lime", "green", "blue", "black"):
        put(tmp_path / f"colors/{name}/{name}.png", plain(name))
    return tmp_path / "colors"


def names(rejections):
    return sorted(Path(each["uri"]).stem for each in rejections if "NaN" in each["reason"])


def test_add_and_classify_reject_the_image_by_name(bank, colors, fragile):
    tally = bank.add(colors, encoder=fragile)
    assert (tally.added, tally.encoded, names(tally.rejected)) == (4, 4, ["black", "blue"])
    assert np.isfinite(stored_vectors(bank)[1]).all()
    blue, red = bank.classify(
        [colors / "blue/blue.png", colors / "red/red.png"], vote="majority", k=1
    )
    assert blue.uri.endswith("blue.png") and "NaN" in blue.error
    assert red.neighbors[0].distance < 1e-5


def test_reindex_names_the_images_and_keeps_the_encoder(bank, colors, tiny, fragile):
    bank.add(colors, encoder=tiny, keep_originals=True)
    with pytest.raises(MissingOriginalsError, match=r"2 samples can't be encoded.*NaN") as stopped:
        bank.reindex(fragile)
    assert (names(stopped.value.missing), bank.info()["encoder"]) == (["black", "blue"], tiny)
    assert names(bank.reindex(fragile, drop_missing=True).dropped) == ["black", "blue"]
    assert np.isfinite(stored_vectors(bank)[1]).all()


@pytest.mark.slow
def test_ray_rejects_the_image_by_name(tmp_path, colors, fragile):
    bank = raykb.Bank(tmp_path / "bank", engine="ray")
    assert names(bank.add(colors, encoder=fragile).rejected) == ["black", "blue"]
    failed = [each.uri for each in bank.classify(colors) if hasattr(each, "error")]
    assert sorted(Path(uri).stem for uri in failed) == ["black", "blue"]


@pytest.mark.slow
def test_the_server_rejects_the_image_by_name(bank, colors, fragile):
    bank.add(colors, encoder=fragile)
    with serving(bank.address) as client:
        for path, fields in (("/v1/classify", {}), ("/v1/samples", {"label": "blue"})):
            reply = client.post(path, files={"image": ("sky.png", plain("blue"))}, data=fields)
            assert reply.status_code == 400
            assert "sky.png" in reply.text and "NaN" in reply.text
        assert client.post("/v1/classify", files={"image": plain("red")}).status_code == 200
    assert bank.info()["samples"] == 4
