"""Dreamer's unpadded stride-2 convolutions, on images [N, height, width, channels], in whichever form is fastest."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CACHED_IMAGES = 100
WIDE = 192  # channels from which a CPU's matrix product beats its convolution, whose images are then tiny


def glorot_convolutions(*layers: nn.Conv2d | nn.ConvTranspose2d) -> nn.ModuleList:
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.get_parameter("bias"))
    return nn.ModuleList(layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def in_slices(convolutions: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """On a CPU, so few images at a time that their activations stay in the cache."""
    if not images.is_cpu or len(images) <= CACHED_IMAGES:
        return convolutions(images)
    return torch.cat([convolutions(part) for part in images.split(CACHED_IMAGES)])


def convolve(x: Tensor, layer: Any) -> Tensor:
    """The ELU of a convolution. An image's few channels would starve its kernels, so that one is a product too."""
    weight, kernel = layer.weight.permute(0, 2, 3, 1), layer.kernel_size[0]
    if _is_wide(x, layer):
        patches = _Patches.apply(x, kernel)
    elif x.shape[3] <= 4 and not x.requires_grad:
        patches = _cut(x, kernel)
    else:
        return F.elu_(layer(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
    return F.elu_(F.linear(patches.flatten(3).flatten(0, 2), weight.flatten(1), layer.bias)).unflatten(
        0, patches.shape[:3]
    )


def deconvolve(x: Tensor, layer: Any) -> Tensor:
    """The ELU of a transposed convolution. On a single pixel that is a plain product."""
    weight = layer.weight.permute(0, 2, 3, 1)
    if x.shape[1] > 1 and not _is_wide(x, layer):
        return F.elu_(layer(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
    patches = (x @ weight.flatten(1)).unflatten(3, weight.shape[1:])
    return F.elu_((_Overlap.apply(patches) if x.shape[1] > 1 else patches[:, 0, 0]) + layer.bias.to(patches.dtype))


def to_pixels(x: Tensor, layer: Any) -> Tensor:
    """A transposed convolution of kernel 6 to few channels, as a plain 3x3 one to each position's 2x2 pixels."""
    inputs, channels = layer.weight.shape[:2]
    weight = layer.weight.reshape(inputs, channels, 3, 2, 3, 2).flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
    padded = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, -len(weight) % 8))  # kernels want channels in eights
    x = F.conv2d(x.permute(0, 3, 1, 2), padded, padding=2).permute(0, 2, 3, 1)[..., : len(weight)]
    return x.unflatten(3, (2, 2, channels)).transpose(2, 3).flatten(3, 4).flatten(1, 2) + layer.bias


def _is_wide(x: Tensor, layer: Any) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and len(layer.weight) >= WIDE


def _cut(image: Tensor, kernel: int) -> Tensor:
    """A view of the patches [N, rows, columns, kernel, kernel, channels]."""
    return image.unfold(1, kernel, 2).unfold(2, kernel, 2).permute(0, 1, 2, 4, 5, 3)


def _overlap(patches: Tensor, side: int) -> Tensor:
    """Adds patches up where they lie. It is the transpose of `_cut`, so each is the other's gradient."""
    image, kernel = patches.new_zeros(len(patches), side, side, patches.shape[5]), patches.shape[3]
    places = _cut(image, kernel)
    for row, column in product(range(0, kernel, 2), repeat=2):  # blocks of 2x2 pixels never overlap
        block = slice(None), slice(None), slice(None), slice(row, row + 2), slice(column, column + 2)
        places[block].add_(patches[block])
    return image


class _Patches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, kernel: int) -> Tensor:
        ctx.side = image.shape[1]
        return _cut(image, kernel).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _overlap(gradient, ctx.side), None


class _Overlap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Tensor) -> Tensor:
        ctx.kernel = patches.shape[3]
        return _overlap(patches, 2 * (patches.shape[1] - 1) + ctx.kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _cut(gradient, ctx.kernel).contiguous()
