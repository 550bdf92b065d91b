import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from raykb import images
from raykb.errors import UnusableError


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def read(data):
    return np.asarray(images.decode(data)).astype(int)


UPRIGHT = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(np.rot90(UPRIGHT, turns)), "PNG", exif=exif)
    assert (read(data) == UPRIGHT).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_shows_white(mode):
    assert (read(saved(Image.new(mode, (4, 4), 0), "PNG")) == 255).all()


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.float32, 1.0)])
def test_deep_grey_is_scaled_not_clipped(dtype, white):
    grey = np.array([[0, 0.2, 0.6]]) * white
    assert read(saved(Image.fromarray(grey.astype(dtype)), "TIFF"))[0, :, 0].tolist() == [
        0,
        51,
        153,
    ]


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "WEBP", "JPEG2000"])
def test_modern_formats_are_read(format):
    data = saved(Image.new("RGB", (64, 64), (200, 40, 40)), format)
    assert abs(read(data) - (200, 40, 40)).max() < 8


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", 16_000, 16_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UnusableError, match="250 megapixels"):
        images.decode(bytes(data))


def test_postscript_is_not_an_image():
    with pytest.raises(UnusableError, match="not an image"):
        images.decode(saved(Image.new("RGB", (4, 4)), "EPS"))


@pytest.mark.parametrize(
    ("fit", "corner", "edge"), [("crop", 0, 0), ("pad", 255, 100), ("squash", 100, 100)]
)
def test_fit_decides_what_is_seen_of_a_wide_picture(fit, corner, edge):
    wide = np.full((32, 128, 3), 100, np.uint8)
    wide[:, 32:96] = 0
    pixels = images.square(Image.fromarray(wide), 16, fit)
    assert (pixels.shape, pixels[0, 0, 0], pixels[8, 0, 0]) == ((16, 16, 3), corner, edge)


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
def test_a_line_one_pixel_high_becomes_a_square(fit):
    assert images.square(Image.new("RGB", (20_000, 1)), 224, fit).shape == (224, 224, 3)


def test_a_thumbnail_carries_no_metadata():
    data = saved(Image.new("RGB", (640, 320)), "JPEG", comment=b"taken at home")
    small = images.thumbnail(images.decode(data))
    assert Image.open(io.BytesIO(small)).size == (160, 80)
    assert b"taken at home" not in small


def test_a_callers_pixel_limit_counts_what_is_held_in_memory():
    photo = Image.new("RGB", (1600, 1600))
    assert images.decode(saved(photo, "JPEG"), 200, most_pixels=10**6).size == (200, 200)
    for data in (saved(photo, "PNG")[:100], saved(photo, "JPEG", progressive=True)):
        with pytest.raises(UnusableError, match="over the limit of 1 megapixels"):
            images.decode(data, 200, most_pixels=10**6)
