"""Pseudo-counts from a slim gated PixelCNN (Ostrovski et al. 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from configs.bonus import BonusSettings
from learner.bonuses.frame import LEVELS, FrameBonus, Frames, pseudo_count_bonus
from learner.optimizer import MomentumRMSprop

KERNEL, CHANNELS = 7, 16
EARLIER = KERNEL**2 // 2  # the pixels of a patch that come before its centre
GAIN_DECAY = 0.1


class MaskedNetwork(nn.Module):
    """The first layer sees only earlier pixels, and all the others see one position."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, CHANNELS, KERNEL)
        self.gates = nn.ModuleList(nn.Linear(CHANNELS, 2 * CHANNELS) for _ in range(2))
        self.residuals = nn.ModuleList(nn.Linear(CHANNELS, CHANNELS) for _ in range(2))
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(CHANNELS, 64), nn.ReLU(), nn.Linear(64, LEVELS))

    def forward(self, levels: Tensor) -> Tensor:
        """Log-probabilities [N, size, size, LEVELS] of each pixel of levels [N, size, size]."""
        patches = F.pad(levels / (LEVELS - 1), [KERNEL // 2] * 4).unfold(1, KERNEL, 1).unfold(2, KERNEL, 1).flatten(3)
        # A GPU's convolution rounds the weights by more than one step changes them, and a product does not.
        x = F.linear(patches[..., :EARLIER], self.first.weight.flatten(1)[:, :EARLIER], self.first.bias)
        for gates, residual in zip(self.gates, self.residuals, strict=True):
            signal, gate = gates(x).chunk(2, -1)
            x = x + residual(signal.tanh() * gate.sigmoid())
        return self.output(x).log_softmax(-1)


class PixelCNN(FrameBonus):
    batch = 4  # with many, a frame's gain comes mostly from the others and says little of its own novelty
    capturable = True
    seen: Tensor

    def __init__(self, settings: BonusSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.network = MaskedNetwork()
        self.optimizer = MomentumRMSprop(self.network, settings.lr, smoothing=0.9, eps=1e-4, momentum=0.9)
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def log_probabilities(self, levels: Tensor) -> Tensor:
        """Of each pixel: [N, pixels]."""
        return self.network(levels).gather(-1, levels[..., None]).flatten(1)

    def observe(self, frames: Frames) -> Tensor:
        levels = self.quantise(frames.after)
        before = self.log_probabilities(levels)
        (-before.mean()).backward()
        self.optimizer.step()
        self.seen += len(levels)
        with torch.no_grad():
            gain = (self.log_probabilities(levels) - before).sum(1)
            return pseudo_count_bonus(gain * GAIN_DECAY / self.seen.sqrt())
