"""Everything that decides which vector an image gets."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from raykb.errors import RaykbError
from raykb.io import images

DEFAULT = "clip-vit-b32"
NONE = "none"
FLOAT, FAST = "float", "fast"
FINGERPRINT_KEY = b"raykb.fingerprint"  # In the metadata of a bank or an exported file.
# OpenAI trained with QuickGELU. The plain architectures load these weights too, and lose accuracy.
ALIASES = {
    "clip-vit-b32": "open_clip:ViT-B-32-quickgelu/openai",
    "clip-vit-b16": "open_clip:ViT-B-16-quickgelu/openai",
    "clip-vit-l14": "open_clip:ViT-L-14-quickgelu/openai",
    "clip-rn50": "open_clip:RN50-quickgelu/openai",
    "clip-rn101": "open_clip:RN101-quickgelu/openai",
}


@dataclass(frozen=True)
class Fingerprint:
    """An encoder's weights and preprocessing. Only vectors of equal fingerprints are comparable."""

    name: str = field(compare=False)  # One model may go by several names.
    dimension: int
    architecture: str = ""
    weights: str = ""  # SHA-256 over the image tower's tensors.
    side: int = 0  # The height of the model's input in pixels, and its width if it is square.
    fit: images.Fit = "crop"
    zoom: float = 1.0  # The share of the resized image's side that a crop keeps.
    interpolation: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    precision: str = FLOAT
    draft: int = 0  # A JPEG is decoded at a half, a quarter or an eighth, down to this short side.
    # The fields below came after release 0.1.0. Their defaults are what its banks do.
    width: int = 0  # The input's width, or 0 if it is square.
    # timm's crop_pct, where `zoom` can't express it: with a squash or a pad, or above 1.
    crop_pct: float = 0.0
    fill: tuple[int, ...] = images.WHITE
    scaling: images.Scaling = "type"
    # True if the user chose the fit, and False if it is the one published with the weights.
    fit_is_chosen: bool = field(default=False, compare=False)

    @property
    def frame(self) -> images.Frame:
        zoom = self.crop_pct or (self.zoom if self.fit == "crop" else 1.0)
        return images.Frame(
            size=(self.width or self.side, self.side),
            fit=self.fit,
            interpolation=self.interpolation,
            zoom=zoom,
            fill=self.fill,
        )

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of one image's pixels: height, width and 3."""
        return self.side, self.width or self.side, 3

    def pixels(self, picture: Image.Image) -> np.ndarray:
        return self.frame.pixels(picture)

    def with_plain_fit(self, fit: images.Fit) -> "Fingerprint":
        """A copy with this fit in place of the one that the weights were published with."""
        return dataclasses.replace(self, fit=fit, crop_pct=0.0, fill=images.WHITE)

    @property
    def model(self) -> "Fingerprint":
        """A copy without the choices that a bank makes: equal for the same weights and input."""
        return dataclasses.replace(
            self.with_plain_fit("crop"), precision=FLOAT, draft=0, scaling="type"
        )

    def model_differences(self, other: "Fingerprint") -> list[str]:
        """The names of the fields in which the two models differ, whatever their banks chose."""
        # Release 0.1.0 gave every model square input, and its banks go on doing so.
        return [name for name in self.model.differences(other.model) if name != "width"]

    def differences(self, other: "Fingerprint") -> list[str]:
        compared = (each.name for each in dataclasses.fields(self) if each.compare)
        return [name for name in compared if getattr(self, name) != getattr(other, name)]

    @property
    def digest(self) -> str:
        unnamed = dataclasses.replace(self, name="", fit_is_chosen=self.fit != "crop")
        return hashlib.sha256(unnamed.to_json().encode()).hexdigest()[:16]

    def to_json(self) -> str:
        """Leaves out later fields at their defaults, so older banks keep their text and digest."""
        values, implied = dataclasses.asdict(self), _implied(self.fit)
        return json.dumps({k: v for k, v in values.items() if k not in implied or v != implied[k]})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Fingerprint":
        stated = json.loads(text)
        values = _implied(stated.get("fit", "crop")) | stated
        return cls(**values | {name: tuple(values[name]) for name in ("mean", "std", "fill")})


def _implied(fit: images.Fit) -> dict[str, Any]:
    """The values of the fields added after 0.1.0, for a fingerprint that does not state them."""
    later = {name: getattr(Fingerprint, name) for name in ("width", "crop_pct", "fill", "scaling")}
    return later | {"fit_is_chosen": fit != "crop"}


def split_name(name: str) -> tuple[str, str]:
    """An encoder's library, and its name within that library."""
    library, _, model = ALIASES.get(name, name).partition(":")
    if library not in ("open_clip", "timm") or not model:
        raise RaykbError(
            f"There is no encoder {name!r}. "
            f"Choose from {', '.join(ALIASES)}, open_clip:MODEL/WEIGHTS and timm:NAME."
        )
    return library, model
