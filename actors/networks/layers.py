"""The layers from which the networks are built."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

D = TypeVar("D")

Step = Callable[..., tuple[Tensor, ...]]

TRUNCATED_DEVIATION = 0.8796  # of a standard normal that is cut off at 2


def glorot(*layers: nn.Module) -> None:
    """Glorot-uniform weights and zero biases. Layers whose outputs are added up count as one wide layer."""
    for weight, fan_in in _weights(layers):
        limit = math.sqrt(6 / (fan_in + weight[:, 0].numel()))
        nn.init.uniform_(weight, -limit, limit)


def lecun(*layers: nn.Module) -> None:
    """The same with truncated normal weights, whose variance is 1 / inputs."""
    for weight, fan_in in _weights(layers):
        deviation = fan_in**-0.5 / TRUNCATED_DEVIATION
        nn.init.trunc_normal_(weight, 0, deviation, -2 * deviation, 2 * deviation)


INITIALISERS = {"glorot": glorot, "lecun": lecun}


def _weights(layers: Sequence[nn.Module]) -> Iterator[tuple[Tensor, int]]:
    """Gives each weight with the inputs of them all, and zeroes the biases."""
    weighted = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)]
    fan_in = sum(layer.weight[0].numel() for layer in weighted)
    for layer in weighted:
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
        yield layer.weight, fan_in


def without_autocast(x: Tensor) -> torch.autocast:
    """A context in which products on the device of `x` keep their inputs' precision."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


class ScalarOutput(nn.Linear):
    """A linear layer from [..., inputs] to [...], always in float32: bfloat16 rounds 500 to the nearest 2."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        return (input.float() * self.weight).sum(-1) + self.bias


class OneHotLinear(nn.Linear):
    """A linear layer without a bias, whose inputs are one-hot or zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight)


class BlockLinear(nn.Linear):
    """A block-diagonal linear layer: each of several equal parts of the input gives its own part of the output."""

    def __init__(self, inputs: int, outputs: int, blocks: int) -> None:
        super().__init__(inputs // blocks, outputs)
        self.blocks = blocks

    def forward(self, input: Tensor) -> Tensor:
        return block_product(input, self.weight, self.blocks, self.bias)


def block_product(x: Tensor, weight: Tensor, blocks: int, bias: Tensor) -> Tensor:
    parts, weights = x.unflatten(-1, (blocks, -1)), weight.unflatten(0, (blocks, -1))
    product = torch.einsum("...bi,boi->...bo", parts, weights).flatten(-2)
    return (product + bias).type_as(product)


class RMSNorm(nn.RMSNorm):
    """Over the last axis, in float32, with DreamerV3's epsilon."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-4)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self.normalized_shape, self.weight.float(), self.eps).type_as(x)


def activation(width: int, norm: str) -> nn.Module:
    """What follows a hidden layer: DreamerV2's ELU, or DreamerV3's normalisation and SiLU."""
    return (
        nn.ELU() if norm == "none" else nn.Sequential({"layer": nn.LayerNorm, "rms": RMSNorm}[norm](width), nn.SiLU())
    )


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int | None = None, norm: str = "none", init: str = "glorot"
) -> nn.Sequential:
    """Hidden layers, then a linear one. Without `outputs` it gives a scalar."""
    widths, network = [inputs, *hidden], nn.Sequential()
    for before, width in pairwise(widths):
        network.extend([nn.Linear(before, width), activation(width, norm)])
    network.append(ScalarOutput(widths[-1]) if outputs is None else nn.Linear(widths[-1], outputs))
    return network.apply(INITIALISERS[init])


class Head(nn.Module, Generic[D]):
    """A network whose outputs are the parameters of a distribution."""

    def __init__(self, network: nn.Module, distribution: Callable[[Tensor], D]) -> None:
        super().__init__()
        self.network, self.distribution = network, distribution

    def forward(self, x: Tensor) -> D:
        return self.distribution(self.network(x))


class SplitLayerNorm(nn.LayerNorm):
    """One LayerNorm over several parts that lie side by side. It returns them apart, in float32."""

    def __init__(self, parts: int, width: int, eps: float) -> None:
        super().__init__(parts * width, eps)
        self.parts = parts

    def forward(self, input: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return super().forward(input).float().chunk(self.parts, -1)


class GRUCell(nn.Module):
    """DreamerV2's GRU: one product and one LayerNorm give all three gates."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs + units, 3 * units)
        self.norm = SplitLayerNorm(3, units, eps=1e-3)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return gru_update(h, *self.norm(self.linear(torch.cat([x, h], -1))))


class BlockGRUCell(nn.Module):
    """DreamerV3's GRU. Its state is split into blocks, which hear of each other only through the input."""

    def __init__(self, inputs: int, units: int, blocks: int, norm: str) -> None:
        super().__init__()
        self.blocks = blocks
        self.hidden = nn.Sequential(BlockLinear(units + blocks * inputs, units, blocks), activation(units, norm))
        self.gates = BlockLinear(units, 3 * units, blocks)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        parts = h.unflatten(-1, (self.blocks, -1))
        hidden = self.hidden(torch.cat([parts, x[..., None, :].expand(*parts.shape[:-1], -1)], -1).flatten(-2))
        gates = self.gates(hidden).float().unflatten(-1, (self.blocks, 3, -1))
        return gru_update(h, *(gate.flatten(-2) for gate in gates.unbind(-2)))


def gru_update(h: Tensor, reset: Tensor, candidate: Tensor, update: Tensor) -> Tensor:
    """The next state, which leans to the old one."""
    candidate = torch.tanh(torch.sigmoid(reset) * candidate)
    return torch.lerp(h.float(), candidate, torch.sigmoid(update - 1)).type_as(h)


class Ensemble(nn.ModuleDict):
    """Named networks, each on its own inputs: [networks, ..., inputs] to [networks, ..., outputs]."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(own) for network, own in zip(self.values(), x.unbind(), strict=True)])


class Branches(nn.ModuleDict):
    """Named networks on the same input. It returns their outputs in order."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(network(x) for network in self.values())


class Scan(nn.Module):
    """Runs a recurrent step over time, with a state that is cleared at each episode's first row."""

    def forward(self, step: Step, state: Sequence[Tensor], first: Tensor, *inputs: Tensor) -> list[Tensor]:
        """`step(*state, *inputs)` returns the next state, then whatever else. All is stacked to [T, B, ...]."""
        history = []
        for keep, *own in zip(~first[..., None], *inputs, strict=True):
            history.append(step(*(part * keep for part in state), *own))
            state = history[-1][: len(state)]
        return [torch.stack(outputs) for outputs in zip(*history, strict=True)]
