import dataclasses
import io

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import raykb
from benchmarks.plain_loop import dinov2, siglip
from raykb import RaykbError, encoders, ids
from raykb.encoders import models
from raykb.encoders.torch_runtime import TorchEncoder
from raykb.io import images
from tests.makers import picture, put, random_vectors, stored_vectors, vector_file
from tests.processes import run


@pytest.fixture(scope="module")
def real_photos():
    """Two photographs, each in a wide, a tall and a small form."""
    files = []
    for array in load_sample_images().images:
        for part in (array, array[:, 100:333], array[::11, ::13]):
            files.append(io.BytesIO())
            Image.fromarray(part).save(files[-1], "JPEG")
    return [file.getvalue() for file in files]


def clip():
    model, transform = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    return model.visual, transform


def resnet():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@pytest.mark.parametrize(
    ("name", "precision", "make", "least"),
    [
        ("siglip2-b16", None, siglip, 0.99),
        ("dinov2-s", None, dinov2, 0.99),
        ("clip-vit-b32", "float", clip, 0.999),
        ("timm:resnet18.a1_in1k", None, resnet, 0.999),
    ],
)
def test_stored_vectors_are_the_librarys_own(
    bank, tmp_path, real_photos, name, precision, make, least
):
    for number, data in enumerate(real_photos):
        put(tmp_path / f"photos/{number}.jpg", data)
    bank.add(tmp_path / "photos", encoder=name, precision=precision)
    stored = dict(zip(*stored_vectors(bank), strict=True))

    model, transform = make()
    with torch.inference_mode():
        batch = torch.stack([transform(Image.open(io.BytesIO(data))) for data in real_photos])
        expected = torch.nn.functional.normalize(model.eval()(batch)).numpy()
    for data, vector in zip(real_photos, expected, strict=True):
        assert stored[ids.of(data)] @ vector >= least


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_agrees_with_the_default_runtime(tiny, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    fingerprint = encoders.describe(tiny)
    pixels = np.stack([fingerprint.pixels(images.decode(picture(c))) for c in ("red", "blue")])
    ours, theirs = (
        encoders.load(fingerprint)(pixels),
        TorchEncoder(models.load(tiny).image_model, device)(pixels),
    )
    assert ours == pytest.approx(theirs, abs=1e-5 if device == "cpu" else 1e-2)


def test_other_weights_under_the_same_name_are_refused(tiny):
    changed = dataclasses.replace(encoders.describe(tiny), weights="0" * 64)
    with pytest.raises(RaykbError, match="differs from the bank's in its weights"):
        encoders.load(changed)


@pytest.mark.parametrize("name", ["clip", "timm:no_such_net", "open_clip:ViT-B-32"])
def test_an_unknown_encoder_is_named(name):
    with pytest.raises(RaykbError, match=name.rpartition(":")[2]):
        encoders.describe(name)


def test_weights_that_cannot_be_downloaded_leave_a_message_and_no_bank(tmp_path, photos):
    empty = str(tmp_path / "empty")
    done = run("add", tmp_path / "bank", photos, HF_HOME=empty, XDG_CACHE_HOME=empty)
    assert done.returncode == 1
    assert "Can't download or load the weights of siglip2-b16" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "bank").exists()


def test_int8_is_near_float_and_the_same_in_any_batch(real_photos):
    fingerprint = encoders.describe("clip-vit-b32", precision="fast")
    pixels = np.stack([fingerprint.pixels(images.decode(data)) for data in real_photos])
    encode = encoders.load(fingerprint)
    together, exact = encode(pixels), encoders.load(fingerprint.model)(pixels)
    assert 0.995 < (together * exact).sum(axis=1).min() < 0.99999
    assert (encode(pixels[2:3]) == together[2]).all()
    assert (encode(np.stack([255 * np.ones_like(pixels[0]), pixels[2]]))[1] == together[2]).all()


def test_only_measured_encoders_are_fast_by_default(tiny):
    names = encoders.DEFAULT, "clip-vit-b32", tiny, f"clip-vit-b32+{tiny}"
    assert [encoders.describe(n).precision for n in names] == ["fast", "fast", "float", "float"]


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_any_number_of_threads_gives_the_vectors_in_order(tiny, threads):
    fingerprint = encoders.describe(tiny)
    pixels = np.random.default_rng(0).integers(0, 256, (11, 32, 32, 3), np.uint8)
    expected = TorchEncoder(models.load(tiny).image_model, "cpu")(pixels)
    for count in (1, 3, 11):
        found = encoders.load(fingerprint, threads)(pixels[:count])
        assert found == pytest.approx(expected[:count], abs=1e-5)


def test_precision_is_a_setting_of_the_bank(filled, photos, tiny, tmp_path):
    with pytest.raises(RaykbError, match="The bank's precision is float"):
        filled.add(photos, precision="fast")
    filled.export(floats := tmp_path / "floats.parquet")
    assert filled.reindex(tiny, precision="fast").encoded == 12
    assert filled.add(floats).added == 12
    assert filled.info()["fingerprint"]["precision"] == "fast"
    filled.export(fast := tmp_path / "fast.parquet")
    with pytest.raises(RaykbError, match=r"differs from the bank's .* in: precision"):
        raykb.Bank(tmp_path / "other").add(floats, fast)


def test_a_large_jpeg_decoded_small_keeps_its_vector():
    fingerprint, file, turned = (
        encoders.describe("clip-vit-b32", precision="float"),
        io.BytesIO(),
        Image.Exif(),
    )
    turned[0x0112] = 6
    photo = Image.fromarray(load_sample_images().images[0]).resize((4000, 3000))
    photo.save(file, "JPEG", exif=turned)
    small, whole = (images.decode(file.getvalue(), draft) for draft in (fingerprint.draft, 0))
    assert (small.size, whole.size) == ((375, 500), (3000, 4000))
    one, other = encoders.load(fingerprint)(np.stack([*map(fingerprint.pixels, (small, whole))]))
    assert one @ other >= 0.995


@pytest.mark.parametrize("option", [{"fit": "pad"}, {"precision": "fast"}])
def test_a_bank_without_an_encoder_refuses_an_encoders_options(bank, tmp_path, option):
    file = vector_file(tmp_path / "v.parquet", random_vectors(4))
    with pytest.raises(RaykbError, match=f"--{next(iter(option))} has no effect"):
        bank.add(file, encoder="none", **option)
