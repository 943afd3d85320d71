"""How networks give and take each kind of action. Rows hold actions, and networks their `encode`d form."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete, flatdim
from torch import Tensor

from actors.networks.distributions import LEAST_DEVIATION, BoundedNormal, Categorical, Categoricals, one_hot

ActionDistribution = Categorical | Categoricals | BoundedNormal


class Coding(ABC):
    def __init__(self, space: Any) -> None:
        self.shape: tuple[int, ...] = space.shape  # of an action, and of the uniform noise from which one is sampled
        self.width = self.outputs = flatdim(space)  # of an encoded action, and of a policy's last layer
        self.choices: list[int] = [] if isinstance(space, Box) else list(map(int, getattr(space, "nvec", [self.width])))

    @property
    def largest_entropy(self) -> float:
        return sum(map(math.log, self.choices)) if self.choices else -self.width * math.log(LEAST_DEVIATION)

    @abstractmethod
    def distribution(self, outputs: Tensor, unimix: float = 0.0) -> ActionDistribution: ...

    @abstractmethod
    def encode(self, action: Tensor, dtype: torch.dtype) -> Tensor: ...

    @abstractmethod
    def decode(self, encoded: Tensor) -> Tensor: ...

    @abstractmethod
    def random(self, count: int) -> Tensor:
        """Uniform actions."""


class Choice(Coding):
    def distribution(self, outputs: Tensor, unimix: float = 0.0) -> Categorical:
        return Categorical(outputs, unimix)

    def encode(self, action: Tensor, dtype: torch.dtype) -> Tensor:
        return one_hot(action, self.width, dtype)

    def decode(self, encoded: Tensor) -> Tensor:
        return encoded.argmax(-1)

    def random(self, count: int) -> Tensor:
        return torch.randint(self.width, (count,))


class Choices(Coding):
    def distribution(self, outputs: Tensor, unimix: float = 0.0) -> Categoricals:
        return Categoricals(outputs, self.choices, unimix)

    def encode(self, action: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.cat([one_hot(own, n, dtype) for own, n in zip(action.unbind(-1), self.choices, strict=True)], -1)

    def decode(self, encoded: Tensor) -> Tensor:
        return torch.stack([own.argmax(-1) for own in encoded.split(self.choices, -1)], -1)

    def random(self, count: int) -> Tensor:
        return torch.stack([torch.randint(n, (count,)) for n in self.choices], -1)


class Continuous(Coding):
    def __init__(self, space: Box) -> None:
        super().__init__(space)
        self.outputs = 2 * self.width

    def distribution(self, outputs: Tensor, unimix: float = 0.0) -> BoundedNormal:
        return BoundedNormal(outputs)

    def encode(self, action: Tensor, dtype: torch.dtype) -> Tensor:
        return action.to(dtype)

    def decode(self, encoded: Tensor) -> Tensor:
        return encoded.float()

    def random(self, count: int) -> Tensor:
        return 2 * torch.rand(count, self.width) - 1


def coding_of(space: Any) -> Coding:
    if isinstance(space, Box):
        return Continuous(space)
    return Choice(space) if isinstance(space, Discrete) else Choices(space)
