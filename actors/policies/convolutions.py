"""Dreamer's unpadded stride-2 convolutions, on images [N, height, width, channels], in whichever form is fastest."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.policies.layers import elu_, on_plain_cpu

CACHED_PIXELS = 1600  # the most images in a slice, times the channels of their widest layer
WINOGRAD_CHANNELS = 16  # of the larger image; with fewer, its transforms cost more than they save


def glorot_convolutions(*layers: nn.Conv2d | nn.ConvTranspose2d) -> nn.ModuleList:
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.get_parameter("bias"))
    return nn.ModuleList(layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def in_slices(convolutions: Callable[[Tensor], Tensor], images: Tensor, channels: int) -> Tensor:
    """On a CPU, so few images at a time that their activations, of this many channels, stay in the cache."""
    slices = -(-len(images) * channels // CACHED_PIXELS)
    if not images.is_cpu or slices <= 1:
        return convolutions(images)
    return torch.cat([convolutions(part) for part in images.chunk(slices)])


def convolve(x: Tensor, layer: Any) -> Tensor:
    """The ELU of a convolution. An image's few channels would starve a GPU's kernels, so that one is a product."""
    if _suits_winograd(x, layer):
        from actors.policies import winograd  # late, for its kernels

        return elu_(winograd.convolve(x, layer.weight).add_(layer.bias))
    if x.shape[3] > 4 or on_plain_cpu(x):
        activate = elu_ if torch.is_grad_enabled() else F.elu_  # a worker is spared numba, and its 100 MB
        return activate(layer(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
    patches = x.unfold(1, 4, 2).unfold(2, 4, 2).permute(0, 1, 2, 4, 5, 3)
    product = F.linear(patches.flatten(3).flatten(0, 2), layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias)
    return elu_(product).unflatten(0, patches.shape[:3])


def deconvolve(x: Tensor, layer: Any) -> Tensor:
    """The ELU of a transposed convolution. On a single pixel that is a plain product."""
    if x.shape[1] == 1:
        weight = layer.weight.permute(0, 2, 3, 1)
        product = (x[:, 0, 0] @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        return elu_(product + layer.bias.to(product.dtype))
    if _suits_winograd(x, layer):
        from actors.policies import winograd

        return elu_(winograd.deconvolve(x, layer.weight).add_(layer.bias))
    return elu_(layer(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)


def to_pixels(x: Tensor, layer: Any) -> Tensor:
    """A transposed convolution of kernel 6 to few channels, as a plain one to blocks of 4x4 pixels.

    The rows of pixels come flat, [N, height, width x channels], since torch mistakes the order of a single channel.
    """
    shifted = F.pad(layer.weight, (2, 2, 2, 2)).unfold(2, 4, 2).unfold(3, 4, 2).flip(2, 3)
    weight = shifted.permute(4, 5, 1, 0, 2, 3).flatten(0, 2)
    blocks = F.conv2d(x.permute(0, 3, 1, 2), weight, layer.bias.repeat(16), stride=2, padding=2).permute(0, 2, 3, 1)
    return blocks.unflatten(3, (4, -1)).transpose(2, 3).flatten(3).flatten(1, 2)


def _suits_winograd(x: Tensor, layer: Any) -> bool:
    """Not in acting, whose few images would not repay transforming the kernel."""
    return on_plain_cpu(x) and layer.weight.shape[1] >= WINOGRAD_CHANNELS and torch.is_grad_enabled()
