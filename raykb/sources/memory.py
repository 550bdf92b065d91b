"""Queries that a Python caller already holds."""

import functools
import io

import numpy as np
from PIL import Image

from raykb.records import Location, Piece, Record


def image_piece(image: bytes | Image.Image, number: int) -> Piece:
    if isinstance(image, Image.Image):
        # Through a lossless file, so that it meets the same rules as any other image.
        buffer = io.BytesIO()
        is_tiff = image.mode in ("CMYK", "F", "I", "LAB", "YCbCr")
        orientation = Image.Exif()
        orientation[0x0112] = image.getexif().get(0x0112, 1)
        image.save(buffer, "TIFF" if is_tiff else "PNG", exif=orientation, compress_level=0)
        image = buffer.getvalue()
    return functools.partial(iter, [Record(Location("", f"image {number}"), data=image)])


def vector_records(queries: np.ndarray) -> list[Record]:
    return [Record(Location("", f"vector {n}"), vector=each) for n, each in enumerate(queries)]


def vector_pieces(queries: np.ndarray) -> list[Piece]:
    records = vector_records(queries)
    return [functools.partial(iter, records[n : n + 1024]) for n in range(0, len(records), 1024)]
