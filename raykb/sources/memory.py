"""Images and vectors that a Python caller already holds."""

import io

import numpy as np
from PIL import Image

from raykb.errors import UnusableError
from raykb.records import Location, Record

_ORIENTATION_TAG = 0x0112


def image_record(image: bytes | Image.Image, number: int) -> Record:
    return Record(Location("", f"image {number}"), data=as_file(image))


def as_file(image: bytes | Image.Image | np.ndarray) -> bytes:
    """The bytes of a lossless file, so that the image meets the same rules as any other."""
    if isinstance(image, bytes):
        return image
    picture = image if isinstance(image, Image.Image) else _from_pixels(image)
    needs_tiff = picture.mode in ("CMYK", "F", "I", "LAB", "YCbCr")
    orientation = Image.Exif()
    orientation[_ORIENTATION_TAG] = picture.getexif().get(_ORIENTATION_TAG, 1)
    buffer = io.BytesIO()
    picture.save(buffer, "TIFF" if needs_tiff else "PNG", exif=orientation, compress_level=0)
    return buffer.getvalue()


def _from_pixels(given: np.ndarray) -> Image.Image:
    """Takes uint8 [height, width] or [height, width, channels]."""
    pixels = np.asarray(given)
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if pixels.dtype != np.uint8 or not has_image_shape or not pixels.size:
        raise UnusableError(
            f"its pixels are {pixels.dtype} {list(pixels.shape)}, "
            "not uint8 [height, width] or [height, width, up to 4 channels]"
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def vector_records(queries: np.ndarray) -> list[Record]:
    return [Record(Location("", f"vector {n}"), vector=each) for n, each in enumerate(queries)]
