"""A patch model's evidence drawn over the image, beside the patches that weighed most."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from raykb.io import images
from raykb.patches.model import Explanation, Model

SIDE = 512
_INCHES, _DPI = (11.5, 4), 110
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9}


def is_heat_map(picture: Image.Image) -> bool:
    """True for a picture that `draw` made."""
    has_our_size = picture.size == tuple(round(_DPI * inches) for inches in _INCHES)
    return has_our_size and picture.info.get("Software", "").startswith("Matplotlib")


def draw(picture: Image.Image, model: Model, explanation: Explanation, file: Path) -> None:
    """Writes a PNG of the image, the evidence over it, and the patches that weighed most."""
    import matplotlib
    from matplotlib.figure import Figure

    shown, evidence = images.square(picture, SIDE, model.recipe.fit), explanation.evidence
    label = "".join(filter(str.isprintable, explanation.label))[:60]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(_INCHES, _DPI, layout="constrained")
        left, right = figure.subfigures(1, 2, width_ratios=(2.15, 1))
        plain, heated = left.subplots(1, 2)
        left.suptitle(
            f"{label}: score {explanation.score:.2f}, "
            f"from evidence {evidence.sum():+.2f} and bias {explanation.bias:+.2f}",
            size=12,
        )
        plain.imshow(shown)
        heated.imshow(shown.mean(axis=2), cmap="gray", vmin=-60, vmax=255, extent=(0, 1, 0, 1))
        limit = np.quantile(np.abs(evidence), 0.99) or 1  # One pixel should not set the scale.
        colors = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "interpolation": "bicubic"}
        heat = heated.imshow(evidence, alpha=0.7, extent=(0, 1, 0, 1), **colors)
        left.colorbar(heat, ticks=(-limit, 0, limit), shrink=0.8).set_ticklabels(
            ("against", "0", "for")
        )

        right.suptitle("The patches that weighed most", size=12)
        for number, patch in enumerate(explanation.patches, 1):
            axes = right.add_subplot(3, 4, number, xticks=[], yticks=[])
            axes.imshow(model.dictionary.picture(patch["channel"]), interpolation="nearest")
            axes.set_title(f"{patch['weight']:+.3f}")
        for axes in (plain, heated):
            axes.set_axis_off()
        figure.savefig(file, format="png")
