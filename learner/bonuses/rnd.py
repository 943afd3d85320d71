"""Random network distillation on frames (Burda et al. 2019)."""

import math

import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.rainbow import NatureConvolutions
from configs.bonus import BonusSettings
from learner.bonuses.frame import FrameBonus, Frames
from learner.optimizer import Adam

FEATURES = 512


class RunningMoments(nn.Module):
    """The mean and deviation of all that has been seen, in whatever order and batches."""

    count: Tensor
    sums: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self.register_buffer("sums", torch.zeros(2, *shape, dtype=torch.float64))

    def add(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self.count += len(x)
        self.sums += torch.stack([x.double().sum(0), x.double().square().sum(0)])
        mean, square = self.sums / self.count
        return mean.float(), (square - mean.square()).clamp(min=0).sqrt().float()


class RND(FrameBonus):
    capturable = True

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.target = self._network(extra_layers=0).requires_grad_(False)
        self.predictor = self._network(extra_layers=2)
        self.optimizer = Adam(self.predictor, settings.lr, math.inf, eps=1e-8)
        self.pixels, self.errors = RunningMoments(*task.image_shape), RunningMoments()

    def _network(self, extra_layers: int) -> nn.Module:
        convolutions = NatureConvolutions(self.task.image_shape, depth=32)
        network = nn.Sequential(convolutions, nn.Linear(convolutions.outputs, FEATURES))
        for _ in range(extra_layers):
            network.extend([nn.ReLU(), nn.Linear(FEATURES, FEATURES)])
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.get_parameter("bias"))
        return network

    def observe(self, frames: Frames) -> Tensor:
        mean, deviation = self.pixels.add(frames.after)
        x = ((frames.after - mean) / (deviation + 1e-4)).clamp(-5, 5)
        error = (self.predictor(x) - self.target(x)).square().mean(-1)
        error.mean().backward()
        self.optimizer.step()
        return error.detach() / (self.errors.add(error.detach())[1] + 1e-8)
