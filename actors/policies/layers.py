"""Dense layers whose weights can be cast once and used many times, and the maths that several policies share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Affine = tuple[Tensor, Tensor]  # a weight [inputs, outputs], and what is added to the product
OneHots = tuple[int, int] | None  # an input begins with this many groups of this many classes, each one-hot or zero


def glorot(*shape: int, fans: int) -> nn.Parameter:
    """Glorot-uniform weights, for a layer whose inputs and outputs number `fans` together."""
    limit = math.sqrt(6 / fans)
    return nn.Parameter(torch.empty(shape).uniform_(-limit, limit))


def affine(x: Tensor, layer: Affine, one_hots: OneHots = None) -> Tensor:
    weight, offset = layer
    if weight.shape[1] == 1:  # in float32 even under autocast: bfloat16 would round a value of 500 to the nearest 2
        return (x.float() * weight[:, 0]).sum(-1, keepdim=True) + offset
    if one_hots and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad:
        return _gathered_product(x, weight, *one_hots).add_(offset)
    return F.linear(x, weight.T, offset)


def _gathered_product(x: Tensor, weight: Tensor, groups: int, classes: int) -> Tensor:
    """x @ weight, where a one-hot group picks one row of the weight: a CPU adds those up far faster."""
    sizes = [groups * classes, len(weight) - groups * classes]
    (hot, rest), (table, rest_weight) = x.split(sizes, 1), weight.split(sizes)
    hot = hot.reshape(-1, classes)
    rows = (hot @ torch.arange(classes, dtype=x.dtype)).long().view(-1, groups) + classes * torch.arange(groups)
    picked = F.embedding_bag(rows, table, mode="sum", per_sample_weights=hot.sum(1).view_as(rows))
    return torch.addmm(picked, rest, rest_weight)


def feed_forward(x: Tensor, layers: list[Affine], one_hots: OneHots = None) -> Tensor:
    x = affine(x, layers[0], one_hots)
    for layer in layers[1:]:
        x = affine(F.elu_(x), layer)  # in place, its gradient needs no second exponential
    return x


class Dense(nn.Module):
    """`other_inputs` counts those of the same layer that are multiplied elsewhere."""

    def __init__(self, inputs: int, outputs: int, other_inputs: int = 0) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs, fans=inputs + other_inputs + outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def cast(self, dtype: torch.dtype) -> Affine:
        dtype = dtype if len(self.bias) > 1 else torch.float32
        return self.weight.to(dtype), self.bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.cast(x.dtype))


class MLP(nn.Module):
    """ELU between the layers and none after the last. Computes in its input's precision and answers in float32."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, one_hots: OneHots = None) -> None:
        super().__init__()
        self.one_hots = one_hots
        self.layers = nn.ModuleList(Dense(*sizes) for sizes in pairwise([inputs, *hidden, outputs]))

    def cast(self, dtype: torch.dtype) -> list[Affine]:
        return [layer.cast(dtype) for layer in self.layers]  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        return feed_forward(x.flatten(0, -2), self.cast(x.dtype), self.one_hots).float().unflatten(0, x.shape[:-1])


def draw(probs: Tensor, uniform: Tensor) -> Tensor:
    """A class [...] from each distribution [..., classes], for one uniform number [...] each."""
    return (probs.cumsum(-1) <= uniform[..., None]).sum(-1).clamp(max=probs.shape[-1] - 1)


def one_hot(index: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """Unlike torch's, this never reads its input on the host."""
    return (index[..., None] == torch.arange(classes, device=index.device)).to(dtype)


def discounted_sums(terms: Tensor, discounts: Tensor, last: Tensor) -> Tensor:
    """sums[t] = terms[t] + discounts[t] * sums[t + 1] along the first axis, where `last` follows the end."""
    sums = []
    for t in reversed(range(len(terms))):
        last = terms[t] + discounts[t] * last
        sums.append(last)
    return torch.stack(sums[::-1])
