"""From counts of marks to class scores."""

import torch
from torch import Tensor, nn

from raykb.patches.recipe import HIDDEN, Recipe


class Head(nn.Module):
    """The trained layers. The names of their tensors are part of a model's file."""

    areas: Tensor  # [cells, cells, 1]: the count of a channel that every position marks.
    rates: Tensor  # How often each channel is marked in the training images.
    spreads: Tensor  # The standard deviation of that rate from cell to cell.

    def __init__(self, recipe: Recipe, channels: int, classes: int) -> None:
        super().__init__()
        lengths = torch.from_numpy(recipe.pooling()).sum(dim=1).float()
        self.register_buffer("areas", lengths.outer(lengths)[..., None], persistent=False)
        self.register_buffer("rates", torch.zeros(channels))
        self.register_buffer("spreads", torch.ones(channels))
        self.hidden = recipe.head == HIDDEN
        # The first layer's weights are [out, height, width, in], as the counts lie in memory.
        size, cells = (3, 7) if self.hidden else (1, len(lengths))
        first = torch.randn(recipe.channels, size, size, channels)
        self.first = nn.Parameter(0.3 * first / first[0].numel() ** 0.5)
        self.last = nn.Parameter(torch.zeros(classes, recipe.channels, cells, cells))
        self.bias = nn.Parameter(torch.zeros(classes))

    def standardised(self, counts: Tensor) -> Tensor:
        return torch.addcmul(-self.rates / self.spreads, counts, 1 / (self.areas * self.spreads))

    def forward(self, counts: Tensor) -> Tensor:
        """From [images, cells, cells, channels] to [images, classes]."""
        values = self.standardised(counts)
        if self.hidden:
            planes, filters = (each.permute(0, 3, 1, 2) for each in (values, self.first))
            mixed = nn.functional.conv2d(planes, filters).relu()
            # The average of a convolution's outputs is one layer on averages of its inputs.
            mixed = nn.functional.avg_pool2d(mixed, mixed.shape[-1] - self.last.shape[-1] + 1, 1)
        else:
            mixed = (values @ self.first.flatten(1).T).permute(0, 3, 1, 2)
        scaled = self.last.flatten(1) / self.last.shape[-1]
        return nn.functional.linear(mixed.flatten(1), scaled, self.bias)

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """Multiplies the scores, and centres them: evidence for one class is against others."""
        for weights in (self.last, self.bias):
            weights.sub_(weights.mean(dim=0)).mul_(factor)
