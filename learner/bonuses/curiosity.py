"""Curiosity: how much an observation would correct the world model's prediction."""

from torch import Tensor, nn

from actors.policies.rssm import head
from configs.dreamer import ModelSettings
from learner.bonuses.latent import LatentBonus, Transitions


class Curiosity(LatentBonus):
    """Imagination has no observations and so no posterior: a head learns the KL from replayed steps."""

    def __init__(self, size: ModelSettings, actions: int) -> None:
        super().__init__(size, actions)
        self.head = head(size, 1)
        for layer in self.head.layers:
            nn.init.normal_(layer.get_parameter("weight"), mean=0.01, std=0.05)

    def reward(self, steps: Transitions) -> Tensor:
        return self.head(steps.after)[:, 0].abs()

    def loss(self, steps: Transitions, kl: Tensor) -> Tensor:
        return 0.5 * (self.reward(steps) - kl).square()
