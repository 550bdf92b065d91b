"""Queries that a Python caller already holds."""

import io

import numpy as np
from PIL import Image

from raykb.records import Location, Record


def image_record(image: bytes | Image.Image, number: int) -> Record:
    if isinstance(image, Image.Image):
        # Through a lossless file, so that it meets the same rules as any other image.
        buffer = io.BytesIO()
        is_tiff = image.mode in ("CMYK", "F", "I", "LAB", "YCbCr")
        orientation = Image.Exif()
        orientation[0x0112] = image.getexif().get(0x0112, 1)
        image.save(buffer, "TIFF" if is_tiff else "PNG", exif=orientation, compress_level=0)
        image = buffer.getvalue()
    return Record(Location("", f"image {number}"), data=image)


def vector_records(queries: np.ndarray) -> list[Record]:
    return [Record(Location("", f"vector {n}"), vector=each) for n, each in enumerate(queries)]
