"""Bytes to the upright RGB picture that a person sees, and that picture to a square."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Literal

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from raykb import limits
from raykb.errors import UnusableError

Fit = Literal["crop", "pad", "squash"]
Box = tuple[float, float, float, float]

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .apng .gif .bmp .tif .tiff .webp .heic .heif .hif .avif "
    ".jp2 .ppm .pgm .pbm .pnm".split()
)
THUMBNAIL_SIDE = 160
# Named, because Pillow would otherwise hand a file called photo.jpg to Ghostscript.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
_LONGEST_SIDE = 1_000_000  # Pillow's memory grows with a side's length, however thin the picture.
_HUGE, _SHRUNK_PIXELS, _STRIP_PIXELS = 32_000_000, 8_000_000, 250_000
# What makes a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = limits.PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(data: bytes, draft: int = 0, most_pixels: int = limits.PIXELS) -> Image.Image:
    """The upright RGB picture in a file.

    With `draft`, a large JPEG comes at a fraction of its size, with sides at least that long, and
    a huge picture of any format is shrunk. A file that needs more than `most_pixels` in memory is
    refused from its header.
    """
    limits.check_file_size(len(data))
    if not data:
        raise UnusableError("the file is empty")
    try:
        file = io.BytesIO(data)
        image = Image.open(file, formats=_FORMATS)
        _check_size(image.size, limits.PIXELS)
        size_in_memory = image.size
        if draft and image.format in ("JPEG", "MPO"):
            image.draft(None, (draft, draft))
            if _has_one_scan(image, data[: file.tell()]):
                size_in_memory = image.size
        _check_size(size_in_memory, most_pixels)
        image.load()
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        image = _as_rgb(image, shrink=bool(draft))
        return image if turn is None else image.transpose(turn)
    except Image.DecompressionBombError:
        raise _too_large(min(most_pixels, limits.PIXELS)) from None
    except Image.UnidentifiedImageError:
        raise UnusableError("not an image in a format that raykb reads") from None
    except (MemoryError, UnusableError):
        raise
    except Exception as error:  # Decoders report damage with many types of error.
        raise UnusableError(f"damaged image: {error}") from None


def _too_large(most_pixels: int) -> UnusableError:
    return UnusableError(f"over the limit of {most_pixels / 10**6:g} megapixels")


def _check_size(size: tuple[int, int], most_pixels: int) -> None:
    if math.prod(size) > most_pixels:
        raise _too_large(most_pixels)
    if max(size) > _LONGEST_SIDE:
        raise UnusableError(f"over the limit of {_LONGEST_SIDE:,} pixels a side")


def _has_one_scan(jpeg: Image.Image, header: bytes) -> bool:
    """A JPEG of several scans is held whole in memory, however small a draft is asked for."""
    # The header ends with the first scan's own, whose length depends on the channels in that scan.
    scan_header = header[-8 - 2 * len(jpeg.getbands()) :]
    return scan_header.startswith(b"\xff\xda") and not jpeg.info.get("progressive")


def _as_rgb(image: Image.Image, shrink: bool) -> Image.Image:
    """Converts a strip at a time, so that the steps on the way take no full-size copies."""
    pixels = image.width * image.height
    factor = math.ceil(math.sqrt(pixels / _SHRUNK_PIXELS)) if shrink and pixels > _HUGE else 1
    if image.mode == "RGB" and not image.has_transparency_data:
        return image.reduce(factor) if factor > 1 else image
    convert = _converter(image)
    picture = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)), None)
    rows = factor * max(1, _STRIP_PIXELS // (image.width * factor))
    for top in range(0, image.height, rows):
        strip = convert(image.crop((0, top, image.width, min(top + rows, image.height))))
        picture.paste(strip.reduce(factor) if factor > 1 else strip, (0, top // factor))
    return picture


def _converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """What turns any strip of this image into RGB."""
    if image.mode.startswith(("I", "F")):
        return _scaler(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply
    return _on_white


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _scaler(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """Pillow would clip these modes at 255. The range is the type's, widened to fit the data."""

    def numbers(part: Image.Image) -> np.ndarray:
        return np.nan_to_num(np.asarray(part, np.float32), posinf=0, neginf=0)

    black, white = 0.0, 1.0 if image.mode == "F" else 65535.0
    for top in range(0, image.height, rows := max(1, _STRIP_PIXELS // image.width)):
        values = numbers(image.crop((0, top, image.width, top + rows)))
        black, white = min(black, values.min()), max(white, values.max())

    def scale(strip: Image.Image) -> Image.Image:
        levels = (numbers(strip) - black) * (255 / (white - black))
        return Image.fromarray(levels.round().astype(np.uint8)).convert("RGB")

    return scale


def encoded_box(width: int, height: int, side: int, fit: Fit, zoom: float = 1.0) -> Box:
    """The part of a picture that the encoder sees, as left, top, right and bottom."""
    if fit != "crop":
        return 0, 0, width, height
    # Rounds as torchvision's Resize and CenterCrop do, which the encoders were published with.
    short = int(side / zoom)
    wide, high = (short * length // min(width, height) for length in (width, height))
    left, top = round((wide - side) / 2), round((high - side) / 2)
    return (
        left * width / wide,
        top * height / high,
        (left + side) * width / wide,
        (top + side) * height / high,
    )


def square(
    picture: Image.Image, side: int, fit: Fit, interpolation: str = "bicubic", zoom: float = 1.0
) -> np.ndarray:
    """Pixels as uint8 [side, side, 3]. `zoom` is the share of the short side that a crop keeps."""
    resample = Image.Resampling[interpolation.upper()]
    if fit == "pad":
        width, height = (max(1, round(side * n / max(picture.size))) for n in picture.size)
        canvas = Image.new("RGB", (side, side), "white")
        corner = (side - width) // 2, (side - height) // 2
        canvas.paste(picture.resize((width, height), resample), corner)
        return np.asarray(canvas)
    # Resizing only the box keeps a 20000×1 image from growing to gigabytes first.
    box = encoded_box(*picture.size, side, fit, zoom)
    return np.asarray(picture.resize((side, side), resample, box=box))


def thumbnail(picture: Image.Image) -> bytes:
    """The whole picture as a small JPEG without metadata."""
    scale = min(1.0, THUMBNAIL_SIDE / max(picture.size))
    width, height = (max(1, round(length * scale)) for length in picture.size)
    small = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2.0)
    small.info.clear()
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
