"""The contract of a bonus for Dreamer alone: a reward for steps between latent states, and its own loss."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from configs.dreamer import ModelSettings


class Transitions(NamedTuple):
    """N steps of the world model. A latent is z, then h. Before an episode's first row, latent and action are zero."""

    before: Tensor  # [N, features]
    action: Tensor  # [N, actions]: one-hot for each choice, or from -1 to 1
    after: Tensor  # [N, features]


class LatentBonus(nn.Module, ABC):
    def __init__(self, size: ModelSettings, actions: int) -> None:
        super().__init__()
        self.size, self.actions = size, actions

    @abstractmethod
    def reward(self, steps: Transitions) -> Tensor:
        """The unscaled bonus [N] of imagined steps."""

    @abstractmethod
    def loss(self, steps: Transitions, kl: Tensor) -> Tensor:
        """The loss [N] on replayed steps. `kl` [N] is each one's KL(posterior, prior) in nats."""
