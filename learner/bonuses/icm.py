"""The intrinsic curiosity module (Pathak et al. 2017): a forward model's error on features that predict actions."""

import math

import torch
import torch.nn.functional as F
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.distributions import one_hot
from configs.bonus import BonusSettings
from configs.errors import BadInput
from learner.bonuses.frame import FrameBonus, Frames
from learner.optimizer import Adam

CHANNELS, UNITS = 32, 256
FORWARD_SHARE = 0.2


def make_encoder(size: int) -> tuple[nn.Sequential, int]:
    """For grey images of this many pixels a side, with the number of its outputs."""
    encoder = nn.Sequential()
    for inputs in (1, CHANNELS, CHANNELS, CHANNELS):
        convolution = nn.Conv2d(inputs, CHANNELS, 3, stride=2, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        encoder.extend([convolution, nn.ELU()])
    return encoder, CHANNELS * math.ceil(size / 16) ** 2


def inverse_model(features: int, task: Task) -> nn.Sequential:
    """The logits of the action that was taken, from the features before it and after it."""
    if not isinstance(task.action_space, Discrete):
        raise BadInput("The bonuses icm and e3b need Discrete actions, and this game has others.")
    return nn.Sequential(nn.Linear(2 * features, UNITS), nn.ReLU(), nn.Linear(UNITS, task.actions))


class ICM(FrameBonus):
    capturable = True

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.encoder, features = make_encoder(settings.size)
        self.inverse = inverse_model(features, task)
        self.predict = nn.Sequential(nn.Linear(features + task.actions, UNITS), nn.ReLU(), nn.Linear(UNITS, features))
        self.optimizer = Adam(self, settings.lr, math.inf, eps=1e-8)

    def observe(self, frames: Frames) -> Tensor:
        before, after = self.encoder(self.shrink(torch.cat([frames.before, frames.after]))).flatten(1).chunk(2)
        inverse = F.cross_entropy(self.inverse(torch.cat([before, after], 1)), frames.action, reduction="none")
        predicted = self.predict(torch.cat([before, one_hot(frames.action, self.task.actions, after.dtype)], 1))
        error = 0.5 * (predicted - after).square().sum(1)
        (torch.lerp(inverse, error, FORWARD_SHARE) * ~frames.first).mean().backward()
        self.optimizer.step()
        return error.detach() * ~frames.first
