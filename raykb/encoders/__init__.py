"""Frozen models that turn pictures into vectors."""

import dataclasses
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import numpy as np

from raykb.encoders import names, text
from raykb.encoders.fingerprint import FAST, FLOAT, Fingerprint
from raykb.encoders.joined import JoinedEncoder
from raykb.encoders.names import DEFAULT, NONE
from raykb.errors import RaykbError
from raykb.gpus import has_gpu
from raykb.io import cache
from raykb.io.images import Fit

__all__ = ["DEFAULT", "NONE", "Encoder", "Fingerprint", "describe", "has_gpu", "load", "prepare"]

_DRAFT_MARGIN = 1.5  # A JPEG is decoded at no less than this many times the encoder's input side.
# These default to int8, whose cost to them is measured. It ruins some models, so no other does.
_FAST_BY_DEFAULT = ("siglip2-b16", "dinov2-s", "clip-vit-b32")


class Encoder(Protocol):
    def __call__(self, pixels: np.ndarray, /) -> np.ndarray:
        """uint8 [images, height, width, 3] to float32 [images, dimension], of unit length."""


def describe(name: str, fit: Fit | None = None, precision: str | None = None) -> Fingerprint:
    """The fingerprint of an encoder by its name. Downloads the weights if they are not here yet.

    Without `fit`, pictures are prepared in the way that the weights were published with.
    """
    models = names.canonical(name)
    if len(set(models)) < len(models):
        raise RaykbError(f"{name} names one encoder twice. Join two different ones.")
    published = Fingerprint.joining(name, [_published(part) for part in names.parts_of(name)])
    keeps_fit = all(fit in (None, each.fit) for each in published.singles)
    fitted = published.with_plain_fit(fit) if fit and not keeps_fit else published
    is_fast = set(models) <= set(map(names.split_name, _FAST_BY_DEFAULT))
    side = max(max(each.frame.size) / each.zoom for each in published.singles)
    return dataclasses.replace(
        fitted,
        precision=precision or (FAST if is_fast else FLOAT),
        draft=round(_DRAFT_MARGIN * side),
        scaling="values",
        fit_is_chosen=fit is not None,
    )


def prepare(name: str) -> None:
    """Downloads and converts all that a new bank with this encoder needs."""
    fingerprint = describe(name)
    load(fingerprint)
    if text.reads_text(fingerprint):
        text.encode(fingerprint, ["a photo"])


def _published(name: str) -> Fingerprint:
    """Loading a model takes seconds, so the fingerprints of the short names are kept."""

    def read_from_model() -> Fingerprint:
        from raykb.encoders import models

        return models.load(name).fingerprint

    def write(file: Path) -> None:
        file.write_text(read_from_model().to_json())

    if name not in names.SHORT_NAMES:  # Other weights may be replaced under their name.
        return read_from_model()
    releases = "-".join(map(version, ("raykb", "open_clip_torch", "timm")))
    file = cache.made_once(f"{name}-{releases}", "fingerprint.json", write)
    return Fingerprint.from_json(file.read_text())


def load(fingerprint: Fingerprint, threads: int | None = None) -> Encoder:
    """The encoder with exactly this fingerprint, in the fastest runtime for this machine."""
    if fingerprint.parts:
        return JoinedEncoder(fingerprint, [load(part, threads) for part in fingerprint.singles])
    if has_gpu():
        from raykb.encoders import models
        from raykb.encoders.torch_runtime import encoder_for

        return encoder_for(
            models.load_checked(fingerprint).image_model, fingerprint.precision, "cuda"
        )
    from raykb.encoders import onnx_runtime

    return onnx_runtime.for_images(fingerprint, threads)
