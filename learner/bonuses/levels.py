"""Sorts observations into a game's levels, by how they look."""

import torch
from torch import Tensor, nn

from actors.networks.distributions import one_hot

FAR = 6  # times the usual squared distance from the nearest level
RATE = 0.01  # of the running means, at each update


class Levels(nn.Module):
    """Online k-means, in which a window far from every level founds one in the place of the least used."""

    centres: Tensor
    shares: Tensor
    usual: Tensor

    def __init__(self, count: int, inputs: int) -> None:
        super().__init__()
        for name, shape in {"centres": (count, inputs), "shares": (count,), "usual": ()}.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, windows: Tensor) -> Tensor:
        """Learns from observations [T, B, inputs], and gives the level of each, one-hot [levels, T * B]."""
        self._found(windows)
        x = windows.flatten(0, 1)
        distance, nearest = self._distances(x).min(0)
        member = one_hot(nearest, len(self.shares), x.dtype).T
        counts = member.sum(1, keepdim=True)
        self.centres.add_(10 * RATE * (member @ x - counts * self.centres) / counts.clamp(min=1))
        self.shares.lerp_(member.mean(1), RATE)
        usual = distance.median(0).values
        self.usual.copy_(torch.where(self.usual > 0, self.usual.lerp(usual, RATE), usual))
        return member

    def _found(self, windows: Tensor) -> None:
        """A window must be far for its own variance too. Otherwise noise would found levels, and drive out the rest."""
        variance, mean = torch.var_mean(windows, 0, correction=0)
        excess = self._distances(mean).amin(0) - FAR * (self.usual + variance.sum(1))
        founded = one_hot(self.shares.argmin(), len(self.shares), torch.bool) & (excess.amax() > 0)
        farthest = one_hot(excess.argmax(), len(mean), mean.dtype) @ mean
        self.centres.copy_(torch.where(founded[:, None], farthest, self.centres))
        self.shares.copy_(torch.where(founded, 1 / len(self.shares), self.shares))

    def _distances(self, x: Tensor) -> Tensor:
        return torch.where(self.shares[:, None] > 0, (x - self.centres[:, None]).square().sum(-1), torch.inf)
