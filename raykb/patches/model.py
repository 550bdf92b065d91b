"""A fitted patch model: its scores, the evidence for them, and its file."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from raykb.errors import RaykbError
from raykb.patches.dictionary import Dictionary, Marker
from raykb.patches.head import Head
from raykb.patches.recipe import Recipe
from raykb.results import Result

FORMAT = 1
_KEY = "raykb.patches"
_LONGEST_HEADER = 10**8  # The limit that safetensors itself sets.
_LISTED_CHANNELS = 12


@dataclass(frozen=True)
class Explanation(Result):
    """Why a patch model gave an image its score for a label."""

    label: str
    score: float
    bias: float  # The score of an image that marks every channel at its average rate.
    evidence: np.ndarray = field(repr=False)  # [side, side]: each pixel's part of score - bias.
    patches: list[dict[str, Any]] = field(repr=False)  # channel and weight, the largest first.

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"evidence": self.evidence.tolist()}


class Model(nn.Module):
    def __init__(self, recipe: Recipe, classes: dict[str, int], dictionary: Dictionary) -> None:
        """`classes` has each label's number of training images, in the order of the scores."""
        super().__init__()
        self.recipe, self.classes, self.calibrated = recipe, classes, False
        self.dictionary = dictionary
        self.head = Head(recipe, dictionary.channels, len(classes))

    @torch.no_grad()
    def scores(self, pixels: np.ndarray) -> Tensor:
        """From uint8 [images, side, side, 3] to [images, classes]."""
        pooling = self.recipe.pooling()
        return self.head(Marker(self.dictionary)(pixels, pooling, pooling)).cpu()

    def explain(self, pixels: np.ndarray, label: str | None = None) -> Explanation:
        """Explains one image's score for a label, or for the best label if none is given."""
        marker, pooling, labels = Marker(self.dictionary), self.recipe.pooling(), list(self.classes)
        counts = marker(pixels[None], pooling, pooling).float().requires_grad_()
        [scores] = self.head(counts)
        number = labels.index(label) if label else int(scores.argmax())
        [gradients] = torch.autograd.grad(scores[number], counts)[0]  # [cells, cells, channels]

        size, weights = self.recipe.patch, torch.from_numpy(pooling).to(gradients)
        no_pooling = np.eye(weights.shape[1], dtype=np.int16)
        by_position, by_channel = [], torch.zeros_like(self.head.rates)
        for y, row_weights in enumerate(weights.T):
            marks = marker(pixels[None, y : y + size], no_pooling[:1, :1], no_pooling)[0, 0]
            mark_values = weights.T @ torch.tensordot(
                row_weights, gradients, 1
            )  # [positions, channels]
            evidence = (marks - self.head.rates) * mark_values
            by_position.append(evidence.sum(dim=1))
            by_channel += evidence.sum(dim=0)
        by_pixel = self._onto_pixels(torch.stack(by_position), pixels)

        bias = self.head((self.head.areas * self.head.rates)[None])[0, number]
        # A channel also counts by being absent, which a picture of it would not convey.
        present = (counts.sum(dim=(0, 1, 2)) > self.head.areas.sum() * self.head.rates).float()
        best = (by_channel * present).topk(min(_LISTED_CHANNELS, len(by_channel)))
        patches = [
            {"channel": channel, "weight": weight}
            for weight, channel in zip(best.values.tolist(), best.indices.tolist(), strict=True)
            if weight > 0
        ]
        score = scores[number].item()
        return Explanation(
            label=labels[number], score=score, bias=bias.item(), evidence=by_pixel, patches=patches
        )

    def _onto_pixels(self, by_position: Tensor, pixels: np.ndarray) -> np.ndarray:
        """Shares each patch's evidence among its pixels, by how much they stand out in it."""
        size, total = self.recipe.patch, torch.zeros(pixels.shape[:2])
        rows = torch.tensor(pixels).unfold(0, size, 1).unfold(1, size, 1)
        for y, (patches, evidence) in enumerate(zip(rows, by_position, strict=True)):
            strengths = self.dictionary.whitened(patches).view(-1, 3, size**2).norm(dim=1) + 1e-6
            shares = evidence[:, None] * strengths / strengths.sum(dim=1, keepdim=True)
            total[y : y + size] += nn.functional.fold(shares.T, (size, len(total)), size)[0]
        return total.numpy()

    def to_bytes(self) -> bytes:
        """The model's file: safetensors, with the recipe and the classes as JSON metadata."""
        metadata = {
            "format": FORMAT,
            "recipe": dataclasses.asdict(self.recipe),
            "classes": self.classes,
            "calibrated": self.calibrated,
        }
        tensors = {name: each.cpu().contiguous() for name, each in self.state_dict().items()}
        return safetensors.torch.save(tensors, {_KEY: json.dumps(metadata)})

    @classmethod
    def read(cls, file: Any, name: str) -> "Model":
        """Reads a model from an open file. `name` is what error messages call it."""
        try:
            # The library reads metadata only from a local file. The header's length comes first.
            length = min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)
            metadata = json.loads(json.loads(file.read(length))["__metadata__"][_KEY])
            if metadata["format"] > FORMAT:
                raise RaykbError(f"{name} was made by a later raykb. Upgrade raykb to use it.")
            file.seek(0)
            tensors = safetensors.torch.load(file.read())
            parts = (tensors[f"dictionary.{part}"] for part in ("patches", "mean", "whitener"))
            model = cls(Recipe(**metadata["recipe"]), metadata["classes"], Dictionary(*parts))
            model.load_state_dict(tensors)
            model.calibrated = metadata["calibrated"]
        except (safetensors.SafetensorError, LookupError, ValueError, TypeError, RuntimeError):
            raise RaykbError(
                f"{name} is not a patch model, or is damaged. raykb patches fit makes one."
            ) from None
        return model
