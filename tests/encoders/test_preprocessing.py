"""Small models that are published in every way, against their own library's preprocessing."""

import hashlib
import io
import json

import numpy as np
import open_clip
import pyarrow.parquet as pq
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_images
from timm.models._hub import save_for_hf

import raykb
from raykb import RaykbError, encoders, ids
from raykb.encoders import Fingerprint
from tests.makers import put, stored_vectors

PHOTO = load_sample_images().images[0]
PICTURES = [Image.fromarray(each) for each in (PHOTO, PHOTO[:, 100:333], PHOTO[::21, ::23])]


def timm_model(folder, **config):
    torch.manual_seed(len(config))
    model = timm.create_model("test_resnet", in_chans=config.get("input_size", [3])[0])
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0} | config
    save_for_hf(model, folder, model_args={"in_chans": model.in_chans}, safe_serialization=True)
    return f"timm:local-dir:{folder}"


def clip_model(folder, size=32, text=None, **preprocessing):
    vision = {"image_size": size, "patch_size": 16, "width": 64, "layers": 1}
    text_tower = {"width": 8, "heads": 1, "layers": 1}
    torch.manual_seed(0)
    weights = open_clip.CLIP(16, vision, text_tower).state_dict()
    parts = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text_tower | (text or {})}
    config = {"model_cfg": parts, "preprocess_cfg": preprocessing}
    put(folder / "open_clip_config.json", json.dumps(config))
    save_file(weights, folder / "open_clip_model.safetensors")
    return f"open_clip:local-dir:{folder}"


def assert_prepares_as(fingerprint, transform):
    for picture in PICTURES:
        normalised = transform(picture).permute(1, 2, 0).numpy()
        expected = 255 * (normalised * fingerprint.std + fingerprint.mean)
        np.testing.assert_allclose(fingerprint.pixels(picture), expected, atol=2.01)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("crop_pct", [0.875, 1.0, 1.15])
@pytest.mark.parametrize("input_size", [(3, 32, 32), (3, 48, 32)])
def test_timms_preprocessing_is_followed(tmp_path, crop_mode, crop_pct, input_size):
    name = timm_model(tmp_path, crop_mode=crop_mode, crop_pct=crop_pct, input_size=input_size)
    config = timm.data.resolve_model_data_config(timm.create_model(f"local-dir:{tmp_path}"))
    stored = Fingerprint.from_json(encoders.describe(name).to_json())
    assert_prepares_as(stored, timm.data.create_transform(**config))


@pytest.mark.parametrize("resize_mode", ["shortest", "squash", "longest"])
@pytest.mark.parametrize("size", [32, [32, 64]])
def test_open_clips_preprocessing_is_followed(tmp_path, resize_mode, size):
    name = clip_model(tmp_path, size, resize_mode=resize_mode, interpolation="random")
    _, transform = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}")
    assert_prepares_as(encoders.describe(name), transform)


def test_a_bank_of_a_squashing_oblong_model_has_the_librarys_vectors(bank, tmp_path):
    name = clip_model(tmp_path / "model", [32, 64], resize_mode="squash")
    PICTURES[1].save(file := io.BytesIO(), "PNG")
    bank.add(put(tmp_path / "photos/temple/a.png", file.getvalue()).parents[1], encoder=name)
    model, transform = open_clip.create_model_from_pretrained(name.partition(":")[2])
    with torch.inference_mode():
        [expected] = model.eval().encode_image(transform(PICTURES[1])[None], normalize=True)
    [id_], [stored] = stored_vectors(bank)
    assert id_ == ids.of(file.getvalue())
    np.testing.assert_allclose(stored, expected, atol=1e-3)
    bank.classify(file.getvalue(), vote="majority", report=tmp_path / "report.html")
    assert "<rect" not in (tmp_path / "report.html").read_text()  # Nothing was cropped.


@pytest.fixture(scope="module")
def squashing(tmp_path_factory):
    return timm_model(tmp_path_factory.mktemp("squashing"), crop_mode="squash")


def test_a_reindex_follows_the_new_weights_unless_a_fit_was_chosen(filled, tiny, squashing):
    def fit_after(encoder, **options):
        filled.reindex(encoder, **options)
        return filled.info()["fingerprint"]["fit"]

    assert [fit_after(squashing), fit_after(tiny)] == ["squash", "crop"]
    assert [fit_after(tiny, fit="pad"), fit_after(squashing)] == ["pad", "pad"]
    assert [fit_after(tiny, fit="crop"), fit_after(squashing)] == ["crop", "crop"]


def test_a_bank_that_crops_for_squashing_weights_goes_on_cropping(
    bank, photos, squashing, tmp_path
):
    """As those of release 0.1.0 do. Their fingerprints don't say who chose the fit."""
    cropping = raykb.Bank(tmp_path / "cropping", engine="local")
    cropping.add(photos, encoder=squashing, fit="crop")
    cropping.export(exported := tmp_path / "vectors.parquet")
    stated = json.loads(pq.read_schema(exported).metadata[b"raykb.fingerprint"])
    del stated["fit_is_chosen"], stated["scaling"]
    metadata = {"raykb.fingerprint": json.dumps(stated)}
    pq.write_table(pq.read_table(exported).replace_schema_metadata(metadata), exported)
    bank.add(exported, encoder=squashing)
    bank.add(photos, encoder=squashing)
    bank.reindex(squashing, drop_missing=True)
    assert bank.info()["fingerprint"]["fit"] == "crop"
    bank.reindex(squashing, fit="squash")
    assert bank.info()["fingerprint"]["fit"] == "squash"


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
def test_a_released_fingerprint_keeps_its_text_digest_and_view(fit):
    text = (
        '{"name": "", "dimension": 8, "architecture": "timm:x", "weights": "00", "side": 32, '
        f'"fit": "{fit}", "zoom": 0.5, "interpolation": "bicubic", "mean": [0.5], "std": [0.5], '
        '"precision": "float", "draft": 96}'
    )
    released = Fingerprint.from_json(text)
    assert released.to_json() == text
    assert released.digest == hashlib.sha256(text.encode()).hexdigest()[:16]
    assert released.frame.box((64, 64)) == ((16, 16, 48, 48) if fit == "crop" else (0, 0, 64, 64))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("open_clip:coca_ViT-B-32/laion2b_s13b_b90k", "captioning"),
        ("open_clip:naflexclap_xxs/laion_audio_xl_s1b", "audio"),
        (None, "no single vector for an RGB image"),
    ],
)
def test_a_model_that_cannot_work_gets_a_message(bank, photos, tmp_path, name, reason):
    name = name or timm_model(tmp_path / "grey", input_size=(1, 32, 32), mean=(0.5,), std=(0.5,))
    with pytest.raises(RaykbError, match=f"can't be an encoder: .*{reason}"):
        bank.add(photos, encoder=name)


def test_a_tokenizer_that_cannot_load_gets_a_message(bank, photos, tmp_path):
    bank.add(photos, encoder=clip_model(tmp_path / "model", text={"hf_tokenizer_name": "absent"}))
    with pytest.raises(RaykbError, match="Can't load the tokenizer"):
        bank.classify(photos / "red/0000.png", vote="zero-shot")
