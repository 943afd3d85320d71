"""Pseudo-counts from a slim gated PixelCNN (Ostrovski et al. 2017)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from configs.bonus import BonusSettings
from learner.bonuses.frame import LEVELS, FrameBonus, Frames, pseudo_count_bonus
from learner.optimizer import RMSprop

KERNEL, CHANNELS = 7, 16
GAIN_DECAY = 0.1


class MaskedNetwork(nn.Module):
    """The first layer sees only earlier pixels, and all the others see one position."""

    mask: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, CHANNELS, KERNEL)
        self.register_buffer("mask", (torch.arange(KERNEL**2) < KERNEL**2 // 2).view(KERNEL, KERNEL), persistent=False)
        self.gates = nn.ModuleList(nn.Linear(CHANNELS, 2 * CHANNELS) for _ in range(2))
        self.residuals = nn.ModuleList(nn.Linear(CHANNELS, CHANNELS) for _ in range(2))
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(CHANNELS, 64), nn.ReLU(), nn.Linear(64, LEVELS))

    def forward(self, levels: Tensor) -> Tensor:
        """Log-probabilities [N, size, size, LEVELS] of each pixel of levels [N, size, size]."""
        x = F.conv2d(
            levels[:, None] / (LEVELS - 1), self.first.weight * self.mask, self.first.bias, padding=KERNEL // 2
        )
        x = x.permute(0, 2, 3, 1).contiguous()
        for gates, residual in zip(self.gates, self.residuals, strict=True):
            signal, gate = gates(x).chunk(2, -1)
            x = x + residual(signal.tanh() * gate.sigmoid())
        return self.output(x).log_softmax(-1)


class PixelCNN(FrameBonus):
    batch = 4  # with many, a frame's gain comes mostly from the others and says little of its own novelty
    seen: Tensor

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.network = MaskedNetwork()
        self.optimizer = RMSprop(self.network, settings.lr, math.inf, smoothing=0.95, eps=1e-4, momentum=0.9)
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def log_probability(self, levels: Tensor) -> Tensor:
        return self.network(levels).gather(-1, levels[..., None]).sum((1, 2, 3))

    def observe(self, frames: Frames) -> Tensor:
        levels = self.quantise(frames.after)
        before = self.log_probability(levels)
        (-before.mean() / levels[0].numel()).backward()
        self.optimizer.step()
        self.seen += len(levels)
        with torch.no_grad():
            return pseudo_count_bonus((self.log_probability(levels) - before) * GAIN_DECAY / self.seen.sqrt())
