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
FEATURES, RIDGE, REMEMBERED_BATCHES = 512, 1e-5, 100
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


class Flatten(nn.Module):
    """The parts of an observation as one vector in float32, with its image at a small size."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        height, width, channels = task.image_shape
        self.sides = min(height, LARGEST_SIDE), min(width, LARGEST_SIDE)
        self.outputs = math.prod(self.sides) * channels + task.vector_size

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return torch.cat([self._shrink(x) if name == "image" else x for name, x in observation.items()], 1).float()

    def _shrink(self, image: Tensor) -> Tensor:
        planes = image.permute(0, 3, 1, 2)
        return (planes if planes.shape[2:] == self.sides else F.adaptive_avg_pool2d(planes, self.sides)).flatten(1)


def in_float32(x: Tensor) -> torch.autocast:
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


class ObservationNovelty(RealBonus):
    """Random network distillation on the observation, as the world model reconstructs it.

    At noise the latent would stay novel, since a game goes on behind it. So would the pixels, if the noise is new every
    time. But the model cannot draw such noise, and draws much the same grey for all of it.
    """

    _label = "obs_novelty"

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__(size, task)
        self.flatten = Flatten(task)
        self.predictor = mlp(self.flatten.outputs, [size.units] * 2, OUTPUTS, "layer")
        self.target = mlp(self.flatten.outputs, [size.units], OUTPUTS, "layer").requires_grad_(False)
        for network in (self.predictor, self.target):  # or the norm would blow up any flicker around the usual picture
            nn.init.normal_(network[0].get_parameter("bias"), std=DEVIATION)

    def forward(self, replayed: Replayed) -> tuple[Tensor, Tensor]:
        with in_float32(x := self.flatten(replayed.drawn)):  # the errors become smaller than bfloat16's rounding
            error = (self.predictor(x) - self.target(x)).square().mean(-1)
        return error.detach(), error


class EllipticalCount(RealBonus):
    """With random features f of observations and their second moment C, f' C^-1 f is one over a place's share."""

    moment: Tensor

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__(size, task)
        self.flatten = Flatten(task)
        self.project = nn.Linear(self.flatten.outputs, FEATURES).requires_grad_(False)
        nn.init.normal_(self.project.weight, std=self.flatten.outputs**-0.5)
        nn.init.normal_(self.project.bias, std=DEVIATION)
        self.register_buffer("moment", torch.zeros(FEATURES, FEATURES))

    def count(self, observation: dict[str, Tensor], weight: Tensor) -> Tensor:
        """Adds N observations to the moment, and returns their features [N, FEATURES], whitened by it."""
        with in_float32(x := self.flatten(observation)):
            features = F.normalize(self.project(x).relu())
            self.moment.lerp_(features.T * weight @ features, 1 / REMEMBERED_BATCHES)
            root = torch.linalg.cholesky_ex(self.moment + RIDGE * torch.eye(FEATURES, device=x.device)).L
            return torch.linalg.solve_triangular(root, features.T, upper=False).T


class ObservationCount(EllipticalCount):
    """Of the observation as the world model reconstructs it."""

    _label = "obs_count"

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        return self.count(replayed.drawn, replayed.weight).square().sum(-1), None


class LastingNovelty(EllipticalCount):
    """Here the second f is the mean of a step's neighbours. Frames of noise are independent, so count as one place."""

    _label = "lasting_novelty"

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        own = self.count(replayed.seen, replayed.weight).unflatten(0, replayed.first.shape)
        padded = F.pad(own, (0, 0, 0, 0, NEIGHBOURS, NEIGHBOURS))
        around = (padded.unfold(0, 2 * NEIGHBOURS + 1, 1).sum(-1) - own) / (2 * NEIGHBOURS)
        return (own * around).sum(-1).flatten(), None
