"""Curiosity and novelty of real steps, whose observations are known."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.layers import mlp
from actors.networks.scaling import DEVIATION
from configs.dreamer import ModelSettings
from learner.dreamer.world_model import Replayed

LARGEST_KL = 1.0  # nats
LARGEST_SIDE, OUTPUTS = 32, 32
NEIGHBOURS = 2  # steps to each side


class RealBonus(nn.Module, ABC):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, replayed: Replayed) -> tuple[Tensor, Tensor | None]:
        """The bonus [N], and the loss [N] of its parameters if it has any."""


class CappedKL(RealBonus):
    """Curiosity that saturates. At noise the KL stays at tens of nats, since the prior cannot say "one of these"."""

    _label = "capped_kl"

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        return replayed.kl.clamp(0, LARGEST_KL), None


class ObservationNovelty(RealBonus):
    """Random network distillation on the observation, as the world model reconstructs it.

    At noise the latent would stay novel, since a game goes on behind it. So would the pixels, if the noise is new every
    time. But the model cannot draw such noise, and draws much the same grey for all of it.
    """

    _label = "obs_novelty"

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__(size, task)
        height, width, channels = task.image_shape
        self.sides = min(height, LARGEST_SIDE), min(width, LARGEST_SIDE)
        inputs = math.prod(self.sides) * channels + task.vector_size
        self.predictor = mlp(inputs, [size.units] * 2, OUTPUTS, "layer")
        self.target = mlp(inputs, [size.units], OUTPUTS, "layer").requires_grad_(False)
        for network in (self.predictor, self.target):  # or the norm would blow up any flicker around the usual picture
            nn.init.normal_(network[0].get_parameter("bias"), std=DEVIATION)

    def forward(self, replayed: Replayed) -> tuple[Tensor, Tensor]:
        error = self._residual(replayed.drawn).square().mean(-1)
        return error.detach(), error

    def _residual(self, observation: dict[str, Tensor]) -> Tensor:
        """In float32, since the errors become smaller than bfloat16's rounding."""
        parts = [self._shrink(x) if name == "image" else x for name, x in observation.items()]
        x = torch.cat(parts, 1).float()
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            return self.predictor(x) - self.target(x)

    def _shrink(self, image: Tensor) -> Tensor:
        planes = image.permute(0, 3, 1, 2)
        return (planes if planes.shape[2:] == self.sides else F.adaptive_avg_pool2d(planes, self.sides)).flatten(1)


class LastingNovelty(ObservationNovelty):
    """Random network distillation on the observation itself, counting only the error that nearby steps share.

    It is the product of a step's residual with its neighbours' mean one. In a new place they agree, and it is about the
    squared error. Frames of noise are independent, so there it is 0 on average, however new each of them is.
    """

    _label = "lasting_novelty"

    def forward(self, replayed: Replayed) -> tuple[Tensor, Tensor]:
        residual = self._residual(replayed.seen)
        own = (residual - residual.mean(0)).detach().unflatten(0, replayed.first.shape)  # less what all steps share
        padded = F.pad(own, (0, 0, 0, 0, NEIGHBOURS, NEIGHBOURS))
        around = (padded.unfold(0, 2 * NEIGHBOURS + 1, 1).sum(-1) - own) / (2 * NEIGHBOURS)
        return (own * around).mean(-1).flatten(), residual.square().mean(-1)
