"""Curiosity and novelty of real steps, whose observations are known."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.layers import without_autocast
from actors.networks.scaling import DEVIATION
from configs.dreamer import ModelSettings
from learner.dreamer.world_model import Replayed

LARGEST_KL = 1.0  # nats
LARGEST_SIDE = 32
FEATURES, RIDGE, REMEMBERED_BATCHES = 512, 1e-5, 100
WHITENING_EVERY = 4  # updates


class RealBonus(nn.Module, ABC):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()

    def before_update(self, updates: int) -> None:
        """For work that a CUDA graph cannot hold, such as cuSOLVER's."""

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


class ObservationNovelty(RealBonus):
    """An elliptical count of the observation, as the world model reconstructs it.

    With random features f and their second moment C, f' C^-1 f is about one over a place's share of the replay.
    At noise the latent would stay novel, since a game goes on behind it. So would the pixels, if the noise is new every
    time. But the model cannot draw such noise, and draws much the same grey for all of it.
    """

    _label = "obs_novelty"
    moment: Tensor
    whitening: Tensor

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__(size, task)
        self.flatten = Flatten(task)
        self.project = nn.Linear(self.flatten.outputs, FEATURES).requires_grad_(False)
        nn.init.normal_(self.project.weight, std=self.flatten.outputs**-0.5)
        nn.init.normal_(self.project.bias, std=DEVIATION)
        self.register_buffer("moment", torch.zeros(FEATURES, FEATURES))
        self.register_buffer("whitening", torch.eye(FEATURES))

    def before_update(self, updates: int) -> None:
        if updates % WHITENING_EVERY == 0:
            identity = torch.eye(FEATURES, device=self.moment.device)
            root = torch.linalg.cholesky_ex(self.moment + RIDGE * identity).L
            self.whitening.copy_(torch.linalg.solve_triangular(root, identity, upper=False))

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        (drawn,) = self.count(replayed.weight, replayed.drawn)
        return drawn.square().sum(1), None

    def count(self, weight: Tensor, *views: dict[str, Tensor]) -> Tensor:
        """Adds the first view of N steps to the moment. Returns the whitened features of each [views, N, FEATURES]."""
        x = torch.stack([self.flatten(view) for view in views])
        with without_autocast(x):  # the ridge is below bfloat16's rounding
            features = F.normalize(self.project(x).relu(), dim=-1)
            weighted = features[0] * weight.sqrt()[:, None]
            self.moment.lerp_(weighted.T @ weighted, 1 / REMEMBERED_BATCHES)
            return features @ self.whitening.T


class SharedNovelty(ObservationNovelty):
    """Counts real observations, and pays only for what their reconstructions show too.

    A reconstruction wavers with the sample of z, and each way in which it does would count as another place.
    """

    _label = "shared_novelty"

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        seen, drawn = self.count(replayed.weight, replayed.seen, replayed.drawn)
        return (seen * drawn).sum(1), None
