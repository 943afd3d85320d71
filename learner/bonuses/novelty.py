"""Novelty: random network distillation on latent states."""

import torch.nn.functional as F
from torch import Tensor

from actors.policies.rssm import head
from configs.dreamer import ModelSettings
from learner.bonuses.latent import LatentBonus, Transitions


class Novelty(LatentBonus):
    """A predictor learns to copy a fixed random network, and does so worst on states that it has seldom seen."""

    def __init__(self, size: ModelSettings, actions: int) -> None:
        super().__init__(size, actions)
        self.predictor = head(size, 10, hidden=[50])
        self.target = head(size, 10, hidden=[50]).requires_grad_(False)

    def reward(self, steps: Transitions) -> Tensor:
        return (F.elu(self.predictor(steps.after)) - F.elu(self.target(steps.after))).square().mean(-1)

    def loss(self, steps: Transitions, kl: Tensor) -> Tensor:
        return self.reward(steps)
