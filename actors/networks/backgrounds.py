"""Keeps the difference between a game's levels from drowning its sprites."""

import torch
from torch import Tensor, nn

from actors.networks.layers import without_autocast

LARGEST_SHARE = 1 / 16  # of an image's variance, that one direction keeps


class Backgrounds(nn.Module):
    """Shrinks the few directions in which images vary most.

    They are the principal components, which one step of subspace iteration follows at each update.
    """

    directions: Tensor  # [count, pixels], orthonormal
    variances: Tensor
    kept: Tensor  # the factor for each direction

    def __init__(self, count: int, pixels: int) -> None:
        super().__init__()
        count = min(count, pixels)
        self.register_buffer("directions", nn.init.orthogonal_(torch.empty(count, pixels)))
        self.register_buffer("variances", torch.zeros(count))
        self.register_buffer("kept", torch.ones(count))

    def forward(self, centred: Tensor, power: int = 1) -> Tensor:
        """A power of -1 undoes it."""
        with without_autocast(centred):
            along = centred.flatten(-3) @ self.directions.T
            return centred + ((along * (self.kept**power - 1)) @ self.directions).view_as(centred)

    def update(self, centred: Tensor, weight: Tensor, rate: Tensor, total: Tensor) -> None:
        """From images [N, pixels] with weights [N, 1]. `total` is the variance of a whole image once it is shrunk."""
        pull = (weight * centred @ self.directions.T).T @ centred
        least = LARGEST_SHARE * total / 100  # keeps a direction that no image has
        moved = torch.lerp(self.variances[:, None] * self.directions, pull, rate) + rate * least * self.directions
        for k, vector in enumerate(moved):  # Gram-Schmidt
            vector = vector - self.directions[:k] @ vector @ self.directions[:k]
            self.variances[k] = vector.norm()
            self.directions[k] = vector / self.variances[k]
        self.kept.copy_((LARGEST_SHARE * total / self.variances).clamp(max=1).sqrt())
