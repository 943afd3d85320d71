"""Stride-2 convolutions with a third of the multiplications, for a CPU in float32 (Winograd's method).

Taken 2x2 pixels at a time, a transposed convolution multiplies two polynomials: a tile of the small image, and the
kernel. So evaluate both at a few points, multiply the values, and interpolate. A convolution is its transpose.

Images are [N, side, side, channels], and weights [small image's channels, large image's, kernel, kernel].
"""

import math
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LARGEST_TILE = 6  # larger ones save more, and round worse


class Tiling(NamedTuple):
    """Square patches of an image, measured in blocks of pixels."""

    across: int  # patches along a side
    size: int
    step: int
    block: int

    @property
    def side(self) -> int:
        return self.block * (self.step * (self.across - 1) + self.size)

    def view(self, image: Tensor) -> Tensor:
        """[size, size, N, across, across, block, block, channels]"""
        size, step = self.block * self.size, self.block * self.step
        patches = image.unfold(1, size, step).unfold(2, size, step)
        return patches.unflatten(5, (-1, self.block)).unflatten(4, (-1, self.block)).permute(4, 6, 0, 1, 2, 5, 7, 3)

    def cut(self, image: Tensor) -> Tensor:
        """Patches [size x size, N x across x across, block x block x channels]. Beyond the image they are zero."""
        if (missing := self.side - image.shape[1]) > 0:
            image = F.pad(image, (0, 0, 0, missing, 0, missing))
        return self.view(image).contiguous().view(self.size**2, len(image) * self.across**2, -1)

    def add_up(self, patches: Tensor, side: int) -> Tensor:
        """Adds patches up where they lie. It is the transpose of `cut`, so each is the other's gradient."""
        room = max(side, self.side)
        image = patches.new_zeros(patches.shape[1] // self.across**2, room, room, patches.shape[2] // self.block**2)
        places = self.view(image)
        patches = patches.view(places.shape)
        for apart in product((slice(i, i + self.step) for i in range(0, self.size, self.step)), repeat=2):
            places[apart].add_(patches[apart])
        return image[:, :side, :side]


def convolve(large: Tensor, weight: Tensor) -> Tensor:
    side = (large.shape[1] - weight.shape[2]) // 2 + 1
    tiles, patches, kernel = _prepare(side, weight)
    values = _transform(_interpolation(patches.size).T, _Cut.apply(large, patches)) @ kernel.mT
    return _AddUp.apply(_transform(_evaluation(patches.size, tiles.size).T, values), tiles, side)


def deconvolve(small: Tensor, weight: Tensor) -> Tensor:
    side = 2 * (small.shape[1] - 1) + weight.shape[2]
    tiles, patches, kernel = _prepare(small.shape[1], weight)
    values = _transform(_evaluation(patches.size, tiles.size), _Cut.apply(small, tiles)) @ kernel
    return _AddUp.apply(_transform(_interpolation(patches.size), values), patches, side)


def tiles_across(small_side: int) -> int:
    return -(-small_side // LARGEST_TILE)


def _prepare(small_side: int, weight: Tensor) -> tuple[Tiling, Tiling, Tensor]:
    """The tiles of the small image, the patches of the large one that they reach, and the kernel's values."""
    count = tiles_across(small_side)
    tile, taps = math.ceil(small_side / count), math.ceil(weight.shape[2] / 2)
    points = tile + taps - 1
    coefficients = _Cut.apply(weight.permute(0, 2, 3, 1), Tiling(1, taps, taps, 2))
    kernel = _transform(_evaluation(points, taps), coefficients)
    return Tiling(count, tile, tile, 1), Tiling(count, points, tile, 2), kernel


def _transform(matrix: Tensor, x: Tensor) -> Tensor:
    return (matrix @ x.flatten(1)).unflatten(1, x.shape[1:])


def _powers(points: int, terms: int) -> Tensor:
    """A Vandermonde matrix. Its points are directions, evenly spread, which keeps it well conditioned."""
    angle, power = torch.arange(points, dtype=torch.float64)[:, None] * math.pi / points, torch.arange(terms)
    line = angle.sin() ** power * angle.cos() ** power.flip(0)
    return torch.kron(line, line)


@cache
def _evaluation(points: int, terms: int) -> Tensor:
    return _powers(points, terms).float()


@cache
def _interpolation(points: int) -> Tensor:
    return _powers(points, points).inverse().float()


class _Cut(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, tiling: Tiling) -> Tensor:
        ctx.tiling, ctx.side = tiling, image.shape[1]
        return tiling.cut(image)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.tiling.add_up(gradient, ctx.side), None


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Tensor, tiling: Tiling, side: int) -> Tensor:
        ctx.tiling = tiling
        return tiling.add_up(patches, side)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.tiling.cut(gradient), None, None
