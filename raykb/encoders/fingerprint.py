"""Everything that decides which vector an image gets."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from raykb.io import images

FLOAT, FAST = "float", "fast"
FINGERPRINT_KEY = b"raykb.fingerprint"  # In the metadata of a bank or an exported file.
# Vectors of a model that was trained with texts vary under half as much as another's. These
# weights give each about the same say.
_JOINING_WEIGHTS = {"open_clip": 7, "timm": 3}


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
    # The encoders that this one joins. It has the first one's preprocessing fields.
    parts: tuple["Fingerprint", ...] = ()
    shares: tuple[float, ...] = ()  # Each one's part of a vector's squared length.

    @classmethod
    def joining(cls, name: str, parts: Sequence["Fingerprint"]) -> "Fingerprint":
        if len(parts) == 1:
            return parts[0]
        weights = [_JOINING_WEIGHTS[part.architecture.partition(":")[0]] for part in parts]
        return dataclasses.replace(
            parts[0],
            name=name,
            dimension=sum(part.dimension for part in parts),
            parts=tuple(parts),
            shares=tuple(weight / sum(weights) for weight in weights),
        )

    @property
    def singles(self) -> list["Fingerprint"]:
        """Each of the joined encoders at this one's precision, or else just this one."""
        parts = [dataclasses.replace(part, precision=self.precision) for part in self.parts]
        return parts or [self]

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
        if self.parts:
            return sum(part.input_shape[0] * part.input_shape[1] for part in self.parts), 1, 3
        return self.side, self.width or self.side, 3

    def pixels(self, picture: Image.Image) -> np.ndarray:
        if self.parts:  # They may differ in size, so each one's pixels are laid out in a line.
            return np.concatenate([part.pixels(picture).reshape(-1, 1, 3) for part in self.parts])
        return self.frame.pixels(picture)

    def with_plain_fit(self, fit: images.Fit) -> "Fingerprint":
        """A copy with this fit in place of the one that the weights were published with."""
        parts = tuple(part.with_plain_fit(fit) for part in self.parts)
        return dataclasses.replace(self, fit=fit, crop_pct=0.0, fill=images.WHITE, parts=parts)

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
        return hashlib.sha256(self._unnamed().to_json().encode()).hexdigest()[:16]

    def _unnamed(self) -> "Fingerprint":
        parts = tuple(part._unnamed() for part in self.parts)
        return dataclasses.replace(self, name="", fit_is_chosen=self.fit != "crop", parts=parts)

    def to_json(self) -> str:
        """Leaves out later fields at their defaults, so older banks keep their text and digest."""
        values, implied = dataclasses.asdict(self), _implied(self.fit)
        return json.dumps({k: v for k, v in values.items() if k not in implied or v != implied[k]})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Fingerprint":
        return cls._from_values(json.loads(text))

    @classmethod
    def _from_values(cls, stated: dict[str, Any]) -> "Fingerprint":
        values = _implied(stated.get("fit", "crop")) | stated
        values["parts"] = tuple(map(cls._from_values, values["parts"]))
        for name in ("mean", "std", "fill", "shares"):
            values[name] = tuple(values[name])
        return cls(**values)


def _implied(fit: images.Fit) -> dict[str, Any]:
    """The values of the fields added after 0.1.0, for a fingerprint that does not state them."""
    later = ("width", "crop_pct", "fill", "scaling", "parts", "shares")
    return {name: getattr(Fingerprint, name) for name in later} | {"fit_is_chosen": fit != "crop"}
