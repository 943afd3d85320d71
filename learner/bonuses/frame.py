"""The contracts of bonuses that see each new frame once. They serve Rainbow and Dreamer alike."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from configs.bonus import BonusSettings
from configs.errors import BadInput

LEVELS = 8
MAX_GAIN = 25


class Frames(NamedTuple):
    """N new steps. An episode's first frame has no step before it: `before` repeats it."""

    before: Tensor  # bytes [N, height, width, channels]
    action: Tensor  # [N]; with other actions than Discrete ones, [N, ...]
    after: Tensor  # the new frames
    first: Tensor  # [N]


class FrameModel(nn.Module, ABC):
    sees_frames = True
    batch = 32  # the most frames that it learns from at once, unless `bonus.batch` is set
    capturable = False  # it changes only its own tensors, in place, and reads none on the host: fit for a CUDA graph

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__()
        if not task.has_image:
            raise BadInput(f"{type(self).__name__} needs an image, and this game has none. Dreamer has other bonuses.")
        self.settings, self.task = settings, task

    def shrink(self, images: Tensor) -> Tensor:
        """Grey images [N, 1, bonus.size, bonus.size] in [0, 1)."""
        return F.interpolate(images.float().mean(-1)[:, None] / 256, self.settings.size, mode="area")

    def quantise(self, images: Tensor) -> Tensor:
        """Levels [N, bonus.size, bonus.size] of grey."""
        return (self.shrink(images)[:, 0] * LEVELS).long()


class FrameBonus(FrameModel):
    """Says how new a frame is to the whole run."""

    @abstractmethod
    def observe(self, frames: Frames) -> Tensor:
        """Learns from the frames, and returns their unscaled bonus [N]."""


class EpisodicBonus(FrameModel):
    """Keeps a state for each episode, which begins anew with it."""

    @abstractmethod
    def initial(self) -> Tensor:
        """The state of one episode before its first frame."""

    @abstractmethod
    def step(self, state: Tensor, frames: Frames) -> tuple[Tensor, Tensor]:
        """The unscaled bonus [N] and the next states [N, ...], for the next frame of each of N episodes."""

    def learn(self, frames: Frames) -> None:
        """Trains what outlasts an episode, if there is anything."""


def pseudo_count_bonus(gain: Tensor) -> Tensor:
    """1 / sqrt(pseudo-count), from how much a frame's log-probability rose by learning it."""
    return gain.clamp(0, MAX_GAIN).expm1().sqrt().float()
