"""Files of more than 8 bits or three bands, against the 8-bit picture that they were made from."""

import dataclasses
import io

import imagecodecs
import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image
from sklearn.datasets import load_sample_images

import raykb
from raykb.bank.snapshot import Snapshot
from raykb.errors import UnusableError
from raykb.io import images
from tests.makers import put

COLOR = load_sample_images().images[0][::6, ::6]
GREY = np.asarray(Image.fromarray(COLOR).convert("L"))
DNG_VERSION = (50706, "B", 4, (1, 4, 0, 0))


def tiff(values, **options):
    if values.shape[2:] == (3,):
        options.setdefault("photometric", "rgb")
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def png(values):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def scaled(picture, white, dtype=np.uint16, black=0):
    values = black + picture * ((white - black) / 255)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def error(data, expected, where=...):
    """The largest difference between a file's picture and the expected one, in levels."""
    found = np.asarray(images.decode(data)).astype(int)
    return abs(found - np.atleast_3d(expected))[where].max()


@pytest.mark.parametrize("save", [png, tiff])
@pytest.mark.parametrize("picture", [GREY, COLOR], ids=["grey", "color"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_16_give_the_same_picture(save, picture, bits):
    assert error(save(scaled(picture // 2, 2**bits - 1)), picture // 2) == 0


@pytest.mark.parametrize("white", [65535, 255 * 256])
def test_a_dark_picture_that_was_widened_from_8_bits_stays_dark(white):
    assert error(png(scaled(GREY // 8, white)), GREY // 8) == 0


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("int8", -128, 127),
        ("int16", -32768, 32767),
        ("int16", 0, 4095),
        ("int32", 0, 255),
        ("uint32", 0, 1023),
        ("float16", 0, 1),
        ("float32", 0, 255),
        ("float32", -1, 1),
        (">f8", 0, 1),
    ],
)
@pytest.mark.parametrize("picture", [GREY, COLOR], ids=["grey", "color"])
def test_signed_and_float_numbers_give_the_same_picture(picture, dtype, black, white):
    assert error(tiff(scaled(picture, white, dtype, black), compression="zlib"), picture) == 0


@pytest.mark.parametrize(
    ("dtype", "white", "mark"),
    [
        ("uint16", 4095, 65535),
        ("uint16", 1023, 9999),
        ("int16", 4095, -9999),
        ("int16", 4095, -32768),
        ("float32", 1, -9999),
        ("float32", 1, -3.4e38),
        ("float32", 1, np.nan),
        ("float32", 255, np.inf),
        ("float64", 1, 1e308),
    ],
)
def test_no_mark_for_missing_data_decides_the_scale(dtype, white, mark):
    values = scaled(GREY, white, dtype)
    values[:, :70] = mark
    assert error(tiff(values), GREY, np.s_[:, 70:]) == 0


def test_a_declared_mark_is_left_out_even_among_few_values():
    values = np.repeat([[-9999, 0.2, 0.6]], 4, axis=1).astype(np.float32)
    data = tiff(values, extratags=[(42113, "s", 0, "-9999")])
    assert error(data, np.repeat([[0, 51, 153]], 4, axis=1)) == 0


@pytest.mark.parametrize("save", [png, tiff])
def test_hot_pixels_do_not_decide_the_scale(save):
    random = np.random.default_rng(0)
    is_hot = random.random(GREY.shape) < 0.01
    values = np.where(is_hot, random.integers(5000, 65536, GREY.shape), scaled(GREY, 1023))
    assert error(save(values.astype(np.uint16)), GREY, ~is_hot) == 0


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("uint16", 29000, 31000), ("float32", 280, 310), ("float32", 0, 1e-6)],
)
def test_a_narrow_band_of_values_is_spread_out(dtype, low, high):
    found = np.asarray(images.decode(tiff(scaled(GREY, high, dtype, low))))[..., 0]
    assert np.ptp(found) == 255
    assert np.corrcoef(found.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("value", [0, np.nan, 0.5, 1000, -5, 1e9])
def test_a_blank_picture_is_read_as_one(value):
    assert np.ptp(images.decode(tiff(np.full((4, 4), value, np.float32)))) == 0


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_tiffs_own_depth_holds_for_a_dark_picture(bits):
    assert error(tiff(scaled(GREY // 8, 2**bits - 1), bitspersample=bits), GREY // 8) == 0


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_white_is_zero_where_the_tiff_says_so(dtype, white):
    assert error(tiff(scaled(255 - GREY, white, dtype), photometric="miniswhite"), GREY) == 0


@pytest.mark.parametrize("white", [255, 4095])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(("photometric", "bands"), [("minisblack", 3), ("rgb", 4), ("rgb", 6)])
def test_the_first_three_bands_are_the_picture(white, planes, photometric, bands):
    values = scaled(np.dstack([COLOR, COLOR // 2])[..., :bands], white, np.min_scalar_type(white))
    data = tiff(
        values if planes == "contig" else np.moveaxis(values, 2, 0),
        photometric=photometric,
        planarconfig=planes,
        extrasamples=["unspecified"] * (bands - (3 if photometric == "rgb" else 1)),
        compression="lzw",
    )
    assert error(data, COLOR) == 0


@pytest.mark.parametrize("picture", [GREY, COLOR], ids=["grey", "color"])
@pytest.mark.parametrize("kind", ["png", "unassalpha", "assocalpha"])
def test_deep_transparency_shows_white(picture, kind):
    cover = np.resize([0, 0.6, 1, 1, 1], (*GREY.shape, 1))
    colors = np.atleast_3d(picture) * (cover if kind == "assocalpha" else 1)
    values = np.dstack([scaled(colors, 4095), scaled(255 * cover, 65535)])
    photometric = "rgb" if picture is COLOR else "minisblack"
    data = (
        png(values) if kind == "png" else tiff(values, photometric=photometric, extrasamples=[kind])
    )
    assert error(data, np.atleast_3d(picture) * cover + 255 * (1 - cover)) < 1


def test_a_deep_tiff_is_turned_upright():
    assert error(tiff(scaled(np.rot90(COLOR), 4095), extratags=[(274, "H", 1, 6)]), COLOR) == 0


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (np.dstack([GREY] * 5), {"planarconfig": "contig", "photometric": "minisblack"}, "5 bands"),
        (np.dstack([GREY] * 5), {}, "5 bands"),
        (GREY.astype(np.complex64), {}, "64-bit COMPLEX"),
        (scaled(GREY, 4095), {"compression": "jpeg2000"}, "JPEG2000 compression"),
    ],
)
def test_a_tiff_that_is_no_picture_is_rejected_for_what_it_is(values, options, reason):
    with pytest.raises(UnusableError, match=reason):
        images.decode(tiff(values, **options))


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"compression": "zlib", "tile": (32, 32)}]
)
def test_a_truncated_deep_tiff_is_rejected(options):
    data = tiff(scaled(COLOR, 4095), **options)
    for length in [*range(4, len(data), 997), len(data) - 10]:
        with pytest.raises(UnusableError):
            images.decode(data[:length])


@pytest.mark.parametrize(
    ("values", "options"),
    [(np.zeros((300, 300, 3)), {}), (np.zeros((16, 16), np.uint8), {"tile": (1024, 1024)})],
)
def test_wide_numbers_and_large_tiles_count_against_the_limit(values, options):
    with pytest.raises(UnusableError, match="when unpacked"):
        images.decode(tiff(values, compression="zlib", **options), most_pixels=125_000)


def with_preview(values, tags=(), subifds=1, **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(COLOR[::8, ::8], subfiletype=1, subifds=subifds, extratags=tags)
        writer.write(values, **options)
    return file.getvalue()


@pytest.mark.parametrize("subifds", [None, 1])
def test_a_preview_does_not_stand_for_the_picture(subifds):
    assert error(with_preview(COLOR, subifds=subifds), COLOR) == 0


def test_camera_raw_files_are_rejected_by_their_format(bank, photos, tiny):
    sensor, plain = scaled(GREY, 4095), tiff(COLOR)
    files = {
        "DNG": with_preview(sensor, [DNG_VERSION], photometric="cfa"),
        "NEF": with_preview(sensor, [(271, "s", 0, "NIKON CORPORATION")], photometric="cfa"),
        "ARW": with_preview(sensor, [(271, "s", 0, "SONY")], photometric="cfa"),
        "CR2": plain[:8] + b"CR\x02\0" + plain[12:],
        "ORF": b"IIRO" + plain[4:],
        "CR3": b"\0\0\0\x18ftypcrx \0\0\0\1crx isom",
    }
    for name, data in files.items():
        put(photos / f"red/{name}.tif", data)
    tally = bank.add(photos, encoder=tiny)
    assert (tally.added, len(tally.rejected)) == (12, len(files))
    for each in tally.rejected:
        assert "camera raw" in each["reason"] and each["uri"][-7:-4] in each["reason"]


def test_an_older_bank_keeps_its_scaling_until_it_is_reindexed(bank, photos, tiny, tmp_path):
    """A bank that is made from an export takes on its fingerprint, here that of release 0.1.0."""
    bank.add(photos, encoder=tiny)
    bank.export(exported := tmp_path / "vectors.parquet")
    released = dataclasses.replace(Snapshot.open(bank.address).fingerprint, scaling="type")
    metadata = {"raykb.fingerprint": released.to_json()}
    assert "scaling" not in released.to_json()
    pq.write_table(pq.read_table(exported).replace_schema_metadata(metadata), exported)
    older = raykb.Bank(tmp_path / "older", engine="local")
    older.add(exported)
    deep = put(tmp_path / "more/deep/a.png", png(scaled(GREY, 4095)))
    older.add(deep.parent.parent)

    def distance_to(picture):
        [answer] = older.classify(png(picture), vote="majority", k=13)
        return next(each.distance for each in answer.neighbors if each.label == "deep")

    assert (
        distance_to((scaled(GREY, 4095) / 257).round().astype(np.uint8)) < 1e-6 < distance_to(GREY)
    )
    assert bank.add(exported).added == 12
    older.add(photos)
    older.reindex(tiny, drop_missing=True)
    assert distance_to(GREY) < 1e-6
