"""Bytes to the upright RGB picture that a person sees, and that picture to a square."""

import io
import warnings
from typing import Literal

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps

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
_TOO_LARGE = f"over the limit of {limits.PIXELS // 10**6} megapixels"

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = limits.PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(data: bytes, draft: int = 0) -> Image.Image:
    """With `draft`, a large JPEG comes at a fraction of its size, with sides at least that long."""
    limits.check_file_size(len(data))
    if not data:
        raise UnusableError("the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.PIXELS:
            raise Image.DecompressionBombError
        if draft and image.format in ("JPEG", "MPO"):
            image.draft(None, (draft, draft))
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image)
    except Image.DecompressionBombError:
        raise UnusableError(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise UnusableError("not an image in a format that raykb reads") from None
    except MemoryError:
        raise
    except Exception as error:  # Decoders report damage with many types of error.
        raise UnusableError(f"damaged image: {error}") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _as_8_bit(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if inks.profile.xcolor_space == "CMYK":
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip these modes at 255. The range is the type's, widened to fit the data."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    black = min(0.0, values.min())
    white = max(1.0 if image.mode == "F" else 65535.0, values.max())
    return Image.fromarray(((values - black) * (255 / (white - black))).round().astype(np.uint8))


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
