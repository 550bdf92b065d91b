"""Frozen models that turn pictures into vectors."""

import dataclasses
from typing import Protocol

import numpy as np

from raykb.encoders.fingerprint import DEFAULT, FLOAT, NONE, Fingerprint
from raykb.gpus import has_gpu
from raykb.io.images import Fit

__all__ = ["DEFAULT", "NONE", "Encoder", "Fingerprint", "describe", "has_gpu", "load"]

_DRAFT_MARGIN = 1.5  # A JPEG is decoded at no less than this many times the encoder's input side.


class Encoder(Protocol):
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [images, height, width, 3] to float32 [images, dimension], of unit length."""


def describe(name: str, fit: Fit | None = None, precision: str = FLOAT) -> Fingerprint:
    """The fingerprint of an encoder by its name. Downloads the weights if they are not here yet.

    Without `fit`, pictures are prepared in the way that the weights were published with.
    """
    from raykb.encoders import models

    published = models.load(name).fingerprint
    fitted = published.with_plain_fit(fit) if fit and fit != published.fit else published
    return dataclasses.replace(
        fitted,
        precision=precision,
        draft=round(_DRAFT_MARGIN * max(published.frame.size) / published.zoom),
        scaling="values",
        fit_is_chosen=fit is not None,
    )


def load(fingerprint: Fingerprint, threads: int | None = None) -> Encoder:
    """The encoder with exactly this fingerprint, in the fastest runtime for this machine."""
    if has_gpu():
        from raykb.encoders import models
        from raykb.encoders.torch_runtime import encoder_for

        return encoder_for(
            models.load_checked(fingerprint).image_model, fingerprint.precision, "cuda"
        )
    from raykb.encoders.onnx_runtime import OnnxEncoder

    return OnnxEncoder(fingerprint, threads)
