"""A3C's network: a trunk, branches for the policy, the value and optionally the variance, and an LSTM."""

from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.actions import coding_of
from actors.networks.layers import Head, ScalarOutput, glorot, mlp
from actors.networks.scaling import Inputs
from configs.a3c import A3CSettings

CONTEXT_UNITS = 128
DILATION = 3  # with it a cell of a map sees 84 pixels across, and without it 36
STILL_PIXEL_DEVIATION = 5.0  # of 255: keeps a pixel that never moved in random play from being blown up


class Encoding(NamedTuple):
    """What the convolutions make of N observations."""

    lstm_input: Tensor  # [N, 4 x units]: the observations' part of the LSTM's gates
    maps: Tensor  # [N, side, side, 1 or 2]: the value map, then the variance map
    value: Tensor  # [N]
    variance: Tensor  # [N]; 1 without the variance branch


def attend(policy_map: Tensor, maps: Tensor) -> Tensor:
    """(1 + f) g for a policy map g [N, side, side, channels] and each map f of [N, side, side, gates]."""
    for gate in maps.unbind(-1):
        policy_map = (1 + gate[..., None]).to(policy_map.dtype) * policy_map
    return policy_map


class A3CNetwork(nn.Module):
    pixel_mean: Tensor
    pixel_gain: Tensor

    def __init__(self, settings: A3CSettings, task: Task) -> None:
        super().__init__()
        self.size = size = settings.model
        self.inputs, self.actions = Inputs(task), coding_of(task.action_space)
        self.register_buffer("pixel_mean", torch.zeros(self.inputs.image_shape))
        self.register_buffer("pixel_gain", torch.ones(self.inputs.image_shape))
        (height, width), maps = (max(1, side // 8) for side in self.inputs.image_shape[:2]), 1 + size.variance
        self.gates = ["none", "value", "both"].index(size.attention)
        self.widths = [2 * size.depth] + [size.depth] * maps  # of the policy, value and variance branches

        if self.inputs.has_image:
            self.trunk = nn.Sequential(
                nn.Conv2d(task.image_shape[-1], size.depth, 8, stride=4, padding=2),
                nn.ReLU(inplace=True),
                nn.Conv2d(size.depth, 2 * size.depth, 4, stride=2, padding=1),
                nn.ReLU(inplace=True),
            )
        if self.inputs.vector_size:
            self.dense = mlp(self.inputs.vector_size, [CONTEXT_UNITS], 2 * size.depth)
        self.branches = nn.Conv2d(2 * size.depth, sum(self.widths), 3, padding=1)  # side by side, as one product
        self.is_local = size.local and self.inputs.has_image
        if self.is_local:
            self.position = nn.Parameter(torch.zeros(1, 2 * size.depth, height, width))
            self.widen = nn.Conv2d(2 * size.depth, 2 * size.depth, 3, padding=DILATION, dilation=DILATION)
        else:
            self.context = nn.Linear(2 * size.depth * height * width, CONTEXT_UNITS)
        self.local_heads = nn.ModuleList(ScalarOutput(size.depth) for _ in range(maps))
        self.context_heads = nn.ModuleList(ScalarOutput(CONTEXT_UNITS) for _ in range(0 if self.is_local else maps))
        self.lstm_input = nn.Linear(2 * size.depth * -(-height // 2) * -(-width // 2), 4 * size.units)
        self.lstm_memory = nn.Parameter(torch.empty(size.units, 4 * size.units).uniform_(-1, 1) / size.units**0.5)
        self.actor = Head(nn.Linear(size.units, self.actions.outputs), self.actions.distribution)
        self._initialise()

    def _initialise(self) -> None:
        """Outputs start near 0: a uniform policy, an open gate and the first variance."""
        for layer in self.apply(glorot).modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.orthogonal_(layer.weight, 2**0.5)
        for layer in [self.lstm_input] if self.is_local else [self.context, self.lstm_input]:
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        value_head, *others = *self.local_heads, *self.context_heads, self.actor.network
        nn.init.orthogonal_(value_head.get_parameter("weight"), 0.1)
        for layer in others:
            nn.init.orthogonal_(layer.get_parameter("weight"), 0.01)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def standardise_like(self, images: Tensor) -> None:
        """Fixes each screen pixel's mean and scale. Without this a small ball is lost in the still background."""
        deviation, mean = torch.std_mean(images.float(), 0)
        self.pixel_mean.copy_(mean)
        self.pixel_gain.copy_(1 / (deviation + STILL_PIXEL_DEVIATION))

    def features(self, image: Tensor, vector: Tensor) -> Tensor:
        """The trunk's map. A vector is added to each of its cells, and without an image makes a map of one."""
        (image, vector), like = self.inputs(image, vector), self.lstm_memory
        parts = [self.dense(vector.type_as(like))[..., None, None]] if self.inputs.vector_size else []
        if self.inputs.has_image:
            parts.append(self.trunk(((image - self.pixel_mean) * self.pixel_gain).type_as(like).permute(0, 3, 1, 2)))
        return reduce(torch.add, parts)

    def encode(self, image: Tensor, vector: Tensor) -> Encoding:
        x = self.features(image, vector)
        if self.is_local:  # each cell learns where it is, and what lies around it
            x = x + self.position
            x = x + F.relu(self.widen(x))
        policy_map, *branches = F.relu_(self.branches(x)).permute(0, 2, 3, 1).split(self.widths, -1)
        maps = torch.stack([head(branch) for branch, head in zip(branches, self.local_heads, strict=True)], -1)
        if not self.is_local:
            context = F.elu(self.context(x.permute(0, 2, 3, 1).flatten(1)))[:, None, None]
            maps = maps + torch.stack([head(context) for head in self.context_heads], -1)

        pooled = F.max_pool2d(attend(policy_map, maps[..., : self.gates]).permute(0, 3, 1, 2), 2, ceil_mode=True)
        value, *log_variance = maps.amax((1, 2)).unbind(-1)
        variance = self.variance(log_variance[0]) if log_variance else torch.ones_like(value)
        return Encoding(self.lstm_input(pooled.permute(0, 2, 3, 1).flatten(1)), maps, value, variance)

    def variance(self, output: Tensor) -> Tensor:
        return self.size.variance_start * output.exp() + self.size.variance_floor

    def initial(self, count: int) -> tuple[Tensor, ...]:
        return (self.lstm_memory.new_zeros(count, self.size.units),) * 2

    def lstm_step(self, state: tuple[Tensor, ...], lstm_input: Tensor, first: Tensor) -> tuple[Tensor, ...]:
        """The next (h, c). An episode's first row starts from zero."""
        h, c = (part * ~first[:, None] for part in state)
        gates, candidate = torch.addmm(lstm_input, h, self.lstm_memory).split([3 * h.shape[1], h.shape[1]], 1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, 1)
        c = forget_gate * c + input_gate * candidate.tanh()
        return output_gate * c.tanh(), c
