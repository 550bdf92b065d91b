"""Everything that decides which vector an image gets."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from raykb import images
from raykb.errors import RaykbError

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
    name: str = field(compare=False)  # One model may go by several names.
    dimension: int
    architecture: str = ""
    weights: str = ""  # SHA-256 over the image tower's tensors.
    side: int = 0
    fit: images.Fit = "crop"
    zoom: float = 1.0
    interpolation: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    precision: str = FLOAT
    draft: int = 0  # A JPEG is decoded at a half, a quarter or an eighth, down to this short side.

    def pixels(self, picture: Image.Image) -> np.ndarray:
        return images.square(picture, self.side, self.fit, self.interpolation, self.zoom)

    @property
    def model(self) -> "Fingerprint":
        """Without the choices that a bank makes, so equal for equal weights and input."""
        return dataclasses.replace(self, fit="crop", precision=FLOAT, draft=0)

    def differences(self, other: "Fingerprint") -> list[str]:
        compared = (each.name for each in dataclasses.fields(self) if each.compare)
        return [name for name in compared if getattr(self, name) != getattr(other, name)]

    @property
    def digest(self) -> str:
        unnamed = dataclasses.replace(self, name="")
        return hashlib.sha256(unnamed.to_json().encode()).hexdigest()[:16]

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Fingerprint":
        values = json.loads(text)
        return cls(**values | {"mean": tuple(values["mean"]), "std": tuple(values["std"])})


def split_name(name: str) -> tuple[str, str]:
    """An encoder's library, and its name within that library."""
    library, _, model = ALIASES.get(name, name).partition(":")
    if library not in ("open_clip", "timm") or not model:
        raise RaykbError(
            f"There is no encoder {name!r}. "
            f"Choose from {', '.join(ALIASES)}, open_clip:MODEL/WEIGHTS and timm:NAME."
        )
    return library, model
