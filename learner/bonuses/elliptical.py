"""Novelty of the observation, by elliptical counts."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.layers import without_autocast
from actors.networks.scaling import DEVIATION
from configs.dreamer import ModelSettings
from learner.bonuses.levels import Levels
from learner.bonuses.real import RealBonus
from learner.dreamer.world_model import Replayed

COARSE_SIDE, FINE_SIDE, RANDOM_FEATURES, LEVELS = 12, 32, 512, 16
RIDGE, REMEMBERED_BATCHES = 1e-5, 100
WHITENING_EVERY = 4  # updates


class Flatten(nn.Module):
    """The parts of an observation as one vector in float32, with its image at a small size."""

    def __init__(self, task: Task, largest_side: int) -> None:
        super().__init__()
        height, width, channels = task.image_shape
        self.sides = min(height, largest_side), min(width, largest_side)
        self.outputs = math.prod(self.sides) * channels + task.vector_size

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return torch.cat([self._shrink(x) if name == "image" else x for name, x in observation.items()], 1).float()

    def _shrink(self, image: Tensor) -> Tensor:
        planes = image.permute(0, 3, 1, 2)
        return (planes if planes.shape[2:] == self.sides else F.adaptive_avg_pool2d(planes, self.sides)).flatten(1)


class Ellipse(nn.Module):
    """With features f and their second moment C, f' C^-1 f is about one over a place's share of the replay."""

    moment: Tensor
    whitening: Tensor

    def __init__(self, features: int, levels: int = 1) -> None:
        super().__init__()
        self.register_buffer("moment", torch.zeros(levels, features, features))
        self.register_buffer("whitening", torch.eye(features).repeat(levels, 1, 1))

    def whiten(self) -> None:
        identity = torch.eye(self.moment.shape[-1], device=self.moment.device)
        root = torch.linalg.cholesky_ex(self.moment + RIDGE * identity).L
        self.whitening.copy_(torch.linalg.solve_triangular(root, identity, upper=False))

    def forward(self, features: Tensor, weight: Tensor) -> Tensor:
        """Of features [2, N, ...] it counts the first view, and gives the novelty [levels, N] that both views share.

        Each level has a count of its own, in which the steps have `weight` [levels, N].
        """
        features = F.normalize(features, dim=-1)
        weighted = features[0] * weight.sqrt()[..., None]
        self.moment.lerp_(weighted.mT @ weighted, 1 / REMEMBERED_BATCHES)
        seen, foreseen = features[:, None] @ self.whitening.mT
        return (seen * foreseen).sum(-1)


class ObservationNovelty(RealBonus):
    """Counts real observations, and pays only for what the model foresaw of them. So a noisy TV is one place at most.

    Coarse pixels tell how rare each thing is in its level, such as the player on a far ledge. Random features tell how
    rare the things are together, such as an old place with a key in hand. The two count equally.
    """

    _label = "obs_novelty"

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__(size, task)
        self.coarse, self.fine = Flatten(task, COARSE_SIDE), Flatten(task, FINE_SIDE)
        self.project = nn.Linear(self.fine.outputs, RANDOM_FEATURES).requires_grad_(False)
        nn.init.normal_(self.project.weight, std=self.fine.outputs**-0.5)
        nn.init.normal_(self.project.bias, std=DEVIATION)
        self.levels = Levels(LEVELS, self.coarse.outputs)
        self.apart, self.together = Ellipse(self.coarse.outputs + 1, LEVELS), Ellipse(RANDOM_FEATURES)

    def before_update(self, updates: int) -> None:
        if updates % WHITENING_EVERY == 0:
            self.apart.whiten()
            self.together.whiten()

    def forward(self, replayed: Replayed) -> tuple[Tensor, None]:
        views, weight = (replayed.seen, replayed.foreseen), replayed.weight
        with without_autocast(weight):  # the ridge is below bfloat16's rounding
            coarse, fine = (torch.stack([flatten(view) for view in views]) for flatten in (self.coarse, self.fine))
            raw = self.coarse({name: x.float() for name, x in replayed.raw.items()})
            member = self.levels(raw.unflatten(0, replayed.first.shape))
            apart = (member * self.apart(F.pad(coarse, (0, 1), value=1), member * weight)).sum(0, keepdim=True)
            novelty = torch.cat([apart, self.together(self.project(fine).relu(), weight[None])])
        return (novelty / ((weight * novelty.abs()).sum(1, keepdim=True) + 1e-20)).mean(0), None
