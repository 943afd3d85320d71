"""A bonus of your own. From this folder:

tanken train explore-small bonus.kind=my_bonus:Surprise bonus.units=64 --out runs/surprise
"""

import torch
from torch import nn

import tanken


class Surprise(tanken.LatentBonus):
    """The error of a small model of the next latent."""

    def __init__(self, size, actions, units: int = 128):
        super().__init__(size, actions)
        self.model = nn.Sequential(nn.Linear(size.features + actions, units), nn.ELU(), nn.Linear(units, size.features))

    def reward(self, steps):
        predicted = self.model(torch.cat([steps.before, steps.action], -1))
        return (predicted - steps.after).square().mean(-1)

    def loss(self, steps, kl):
        return self.reward(steps)
