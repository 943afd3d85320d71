"""Dense layers whose weights can be cast once and used many times, and the maths that several policies share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Affine = tuple[Tensor, Tensor]  # a weight [inputs, outputs], and what is added to the product
OneHots = tuple[int, int] | None  # an input begins with this many groups of this many classes, each one-hot or zero

WORTH_A_KERNEL = 2**15  # numbers in a tensor


def glorot(*shape: int, fans: int) -> nn.Parameter:
    """Glorot-uniform weights, for a layer whose inputs and outputs number `fans` together."""
    limit = math.sqrt(6 / fans)
    return nn.Parameter(torch.empty(shape).uniform_(-limit, limit))


def on_plain_cpu(x: Tensor) -> bool:
    """In float32 a CPU's time is arithmetic, so forms that do less of it are worth their extra steps."""
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def elu_(x: Tensor) -> Tensor:
    """In place: its gradient then needs no second exponential."""
    if on_plain_cpu(x) and x.numel() >= WORTH_A_KERNEL:
        from actors.policies.kernels import Elu

        return Elu.apply(x)
    return F.elu_(x)


def affine(x: Tensor, layer: Affine, one_hots: OneHots = None) -> Tensor:
    weight, offset = layer
    if weight.shape[-1] == 1:  # in float32 even under autocast: bfloat16 would round a value of 500 to the nearest 2
        return (x.float() * weight.mT).sum(-1, keepdim=True) + offset
    if weight.ndim == 3:
        return x @ weight + offset
    if one_hots and on_plain_cpu(x) and not x.requires_grad:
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
    """Inputs [N, inputs] through one network, or [networks, N, inputs] through several that lie side by side."""
    if x.ndim == 3 and x.is_cpu:  # which gains nothing from a batch of products
        apart = zip(*(zip(weights, biases[:, 0], strict=True) for weights, biases in layers), strict=True)
        return torch.stack([feed_forward(own, list(network), one_hots) for own, network in zip(x, apart, strict=True)])
    x = affine(x, layers[0], one_hots)
    for layer in layers[1:]:
        x = affine(elu_(x), layer)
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


def side_by_side(networks: Sequence[MLP], dtype: torch.dtype) -> list[Affine]:
    """Weights [networks, inputs, outputs] and biases [networks, 1, outputs]: one product then serves all."""
    layers = (zip(*same, strict=True) for same in zip(*(network.cast(dtype) for network in networks), strict=True))
    return [(torch.stack(weights), torch.stack(biases)[:, None]) for weights, biases in layers]


def each_on_its_own(networks: Sequence[MLP], x: Tensor) -> Tensor:
    """Each network's answers to its own inputs [networks, ..., inputs]."""
    answers = feed_forward(x.flatten(1, -2), side_by_side(networks, x.dtype), networks[0].one_hots)
    return answers.float().unflatten(1, x.shape[1:-1])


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
