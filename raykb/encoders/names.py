"""What users call encoders: a short name, a library's own name, or several joined by +."""

import re

from raykb.errors import RaykbError

DEFAULT = "siglip2-b16+dinov2-s"
NONE = "none"
SHORT_NAMES = {
    "siglip2-b16": "open_clip:ViT-B-16-SigLIP2/webli",
    # timm runs DINOv2 at 518 pixels, which is over five times the work.
    "dinov2-s": "timm:vit_small_patch14_dinov2.lvd142m@224",
    "dinov2-b": "timm:vit_base_patch14_dinov2.lvd142m@224",
    # OpenAI trained with QuickGELU. The plain architectures load these too, and lose accuracy.
    "clip-vit-b32": "open_clip:ViT-B-32-quickgelu/openai",
    "clip-vit-b16": "open_clip:ViT-B-16-quickgelu/openai",
    "clip-vit-l14": "open_clip:ViT-L-14-quickgelu/openai",
    "clip-rn50": "open_clip:RN50-quickgelu/openai",
    "clip-rn101": "open_clip:RN101-quickgelu/openai",
}
_LIBRARIES = ("open_clip", "timm")
# A folder's name may hold a + too, so it separates only where another encoder's name starts.
_PLUS = re.compile(rf"\+(?=(?:{'|'.join(_LIBRARIES)}):|(?:{'|'.join(SHORT_NAMES)})(?:\+|$))")


def parts_of(name: str) -> list[str]:
    """The encoders that a name joins, or just that name."""
    return _PLUS.split(name)


def split_name(name: str) -> tuple[str, str]:
    """A single encoder's library, and its name within that library."""
    library, _, model = SHORT_NAMES.get(name, name).partition(":")
    if library not in _LIBRARIES or not model:
        raise RaykbError(
            f"There is no encoder {name!r}. Choose from {', '.join(SHORT_NAMES)}, "
            "open_clip:MODEL/WEIGHTS and timm:NAME, or join two of those as A+B."
        )
    return library, model


def canonical(name: str) -> list[tuple[str, str]]:
    """Equal for two names of the same encoder."""
    return [] if name == NONE else [split_name(part) for part in parts_of(name)]
