"""Elliptical episodic bonuses (Henaff et al. 2022): a count within the episode, on features that predict actions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from configs.bonus import BonusSettings
from learner.bonuses.frame import EpisodicBonus, Frames
from learner.bonuses.icm import inverse_model, make_encoder
from learner.optimizer import Adam

FEATURES = 64
RIDGE = 0.1


class E3B(EpisodicBonus):
    """Its state is the inverse of the features' covariance. A new frame earns up to 10, and its nth repeat 1 / n."""

    capturable = True

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        convolutions, outputs = make_encoder(settings.size)
        self.encoder = nn.Sequential(convolutions, nn.Flatten(), nn.Linear(outputs, FEATURES))
        self.inverse = inverse_model(FEATURES, task)
        self.optimizer = Adam(self, settings.lr, math.inf, eps=1e-8)

    def features(self, images: Tensor) -> Tensor:
        return F.layer_norm(self.encoder(self.shrink(images) - 0.5), [FEATURES])

    def initial(self) -> Tensor:
        return torch.eye(FEATURES) / RIDGE

    def step(self, state: Tensor, frames: Frames) -> tuple[Tensor, Tensor]:
        features = self.features(frames.after)[..., None] / FEATURES**0.5
        direction = state @ features
        bonus = features.mT @ direction
        return bonus.flatten() * ~frames.first, state - direction @ direction.mT / (1 + bonus)  # Sherman-Morrison

    def learn(self, frames: Frames) -> None:
        logits = self.inverse(torch.cat(self.features(torch.cat([frames.before, frames.after])).chunk(2), 1))
        (F.cross_entropy(logits, frames.action, reduction="none") * ~frames.first).mean().backward()
        self.optimizer.step()
