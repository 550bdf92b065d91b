import io
import re
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from raykb.errors import UnusableError
from raykb.io import images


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


def test_a_picture_that_is_too_long_is_refused():
    with pytest.raises(UnusableError, match="1,000,000 pixels a side"):
        images.decode(saved(Image.new("1", (1, 1_000_001)), "PNG"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_strips_join_into_the_upright_picture(format, orientation):
    noise = np.random.default_rng(0).integers(0, 256, (520, 500, 4), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"lossless": True, "method": 0, "quality": 0, "compress_level": 0, "exif": exif}
    data = saved(Image.fromarray(noise), format, **options if format != "TIFF" else {"exif": exif})
    whole = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    expected = Image.alpha_composite(Image.new("RGBA", whole.size, "white"), whole).convert("RGB")
    assert np.array_equal(read(data), expected)


MEASURE = """
import sys
from raykb.io import images

def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

before = peak()
picture = images.decode(sys.stdin.buffer.read(), draft=336)
print(peak() - before, *picture.size, *picture.getpixel((0, 0)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("mode", "bytes_a_pixel"), [("P", 2.5), ("RGBA", 5.5)])
def test_a_huge_png_is_in_memory_only_once(mode, bytes_a_pixel):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"transparency": 0} if mode == "P" else {}
    data = saved(Image.new(mode, (8000, 6000)), "PNG", exif=exif, compress_level=1, **options)
    output = subprocess.check_output([sys.executable, "-c", MEASURE], input=data)
    grown, width, height, *corner = map(int, output.split())
    assert grown < bytes_a_pixel * 8000 * 6000
    assert (round(height / width, 2), corner) == (1.33, [255, 255, 255])


JPEG_KINDS = [
    ("RGB", {}),
    ("L", {}),
    ("CMYK", {}),
    ("RGB", {"progressive": True}),
    ("RGB", {"restart_marker_rows": 1}),
]


def noisy_jpeg(mode, options):
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    return saved(Image.fromarray(noise).convert(mode), "JPEG", **options)


@pytest.mark.parametrize(("mode", "options"), JPEG_KINDS)
@pytest.mark.parametrize("missing", [1, 2])
@pytest.mark.parametrize("draft", [0, 6])
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(mode, options, missing, draft):
    data = noisy_jpeg(mode, options)
    assert np.array_equal(images.decode(data[:-missing], draft), images.decode(data, draft))


@pytest.mark.parametrize(("mode", "options"), JPEG_KINDS)
def test_a_jpeg_that_lacks_any_data_is_rejected(mode, options):
    data = noisy_jpeg(mode, options)
    before_markers = [found.start() for found in re.finditer(b"\xff[\xc4\xd0-\xd7\xda]", data)]
    for length in {*before_markers, *range(1, len(data) - 2, 37), len(data) - 3} - {0}:
        with pytest.raises(UnusableError):
            images.decode(data[:length], draft=6)
