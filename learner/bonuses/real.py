"""The contract of a bonus on real steps, whose observations are known, and curiosity as one."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from actors.envs.task import Task
from configs.dreamer import ModelSettings
from learner.dreamer.world_model import Replayed

LARGEST_KL = 1.0  # nats


class RealBonus(nn.Module, ABC):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()

    def before_update(self, updates: int) -> None:
        """For work that a CUDA graph cannot hold, such as cuSOLVER's."""

    @abstractmethod
    def forward(self, replayed: Replayed) -> tuple[Tensor, Tensor | None]:
        """The bonus [N], and the loss [N] of its parameters if it has any."""


class CappedKL(RealBonus):
    """Curiosity that saturates. At noise the KL stays at many nats, since no prior can foresee it."""

    _label = "capped_kl"

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        return replayed.kl.clamp(0, LARGEST_KL), None
