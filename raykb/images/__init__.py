"""Bytes to the upright RGB picture that a person sees, and that picture to an encoder's input."""

from raykb.images.decoding import SUFFIXES, decode
from raykb.images.framing import WHITE, Box, Fit, Frame, square, thumbnail
from raykb.images.levels import Scaling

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
