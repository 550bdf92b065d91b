"""Decodes an image file to an upright RGB picture, and fits that to an encoder's input."""

from raykb.io.images.decoding import SUFFIXES, decode
from raykb.io.images.framing import WHITE, Box, Fit, Frame, square, thumbnail
from raykb.io.images.levels import Scaling

__all__ = [
    "SUFFIXES",
    "WHITE",
    "Box",
    "Fit",
    "Frame",
    "Scaling",
    "decode",
    "square",
    "thumbnail",
]
