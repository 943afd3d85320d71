"""The distributions that heads return. They compute in float32, and unlike torch's never read a value on the host."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from configs.dreamer import BIN_WIDTH

LEAST_DEVIATION = 0.1
FLAT_TANH = 1.5


def one_hot(index: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    return (index[..., None] == torch.arange(classes, device=index.device)).to(dtype)


class Categorical:
    """Over the last axis of the logits. Its values are one-hot. A share `unimix` of it is uniform."""

    def __init__(self, logits: Tensor, unimix: float = 0.0) -> None:
        self.logits, self.unimix = logits, unimix

    def probs(self) -> Tensor:
        probs = self.logits.float().softmax(-1)
        return (1 - self.unimix) * probs + self.unimix / probs.shape[-1] if self.unimix else probs

    def log_probs(self) -> Tensor:
        return self.probs().log() if self.unimix else self.logits.float().log_softmax(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """From one uniform number [...] for each distribution. Gradients go straight through to the probabilities."""
        probs, classes = self.probs(), self.logits.shape[-1]
        index = (probs.detach().cumsum(-1) <= noise[..., None]).sum(-1).clamp(max=classes - 1)
        return (one_hot(index, classes, probs.dtype) + (probs - probs.detach())).type_as(self.logits)

    def mode(self) -> Tensor:
        return one_hot(self.logits.argmax(-1), self.logits.shape[-1], self.logits.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.log_probs() * value).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs())

    def kl(self, other: "Categorical") -> Tensor:
        return (self.probs() * (self.log_probs() - other.log_probs())).sum(-1)

    def detach(self) -> Self:
        return type(self)(self.logits.detach(), self.unimix)


class Groups(Categorical):
    """Of a latent z [..., groups, classes], whose groups are independent."""

    def kl_from(self, other: Categorical) -> Tensor:
        """KL(other, self) of the whole latent."""
        return other.kl(self).sum(-1)


class Mixture:
    """Of several `Groups`, so that a latent's groups can change together. `parts` is [..., parts, groups, classes]."""

    def __init__(self, weights: Categorical, parts: Groups) -> None:
        self.weights, self.parts = weights, parts

    def probs(self) -> Tensor:
        """Of each group by itself."""
        return (self.weights.probs()[..., None, None] * self.parts.probs()).sum(-3)

    def sample(self, noise: Tensor) -> Tensor:
        """From uniform numbers [..., 1 + groups], of which the first picks the part."""
        chosen = self.weights.sample(noise[..., 0]).detach()[..., None, None]
        return Groups((chosen * self.parts.logits).sum(-3), self.parts.unimix).sample(noise[..., 1:])

    def kl_from(self, other: Categorical) -> Tensor:
        """The variational upper bound on KL(other, self) (Hershey and Olsen 2007). It is tight if one part fits."""
        each = self.parts.kl_from(Categorical(other.logits.unsqueeze(-3), other.unimix))
        return -(self.weights.log_probs() - each).logsumexp(-1)

    def detach(self) -> "Mixture":
        return Mixture(self.weights.detach(), self.parts.detach())


class Categoricals:
    """Several independent choices, whose logits and one-hot values lie side by side."""

    def __init__(self, logits: Tensor, sizes: Sequence[int], unimix: float = 0.0) -> None:
        self.sizes, self.parts = sizes, [Categorical(own, unimix) for own in logits.split(list(sizes), -1)]

    def sample(self, noise: Tensor) -> Tensor:
        """From one uniform number [..., choices] for each."""
        return torch.cat([part.sample(own) for part, own in zip(self.parts, noise.unbind(-1), strict=True)], -1)

    def mode(self) -> Tensor:
        return torch.cat([part.mode() for part in self.parts], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return (torch.cat([part.log_probs() for part in self.parts], -1) * value).sum(-1)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


class BoundedNormal:
    """DreamerV3's continuous policy: its means lie within -1 and 1. A sample may not, and is clipped by its user."""

    def __init__(self, outputs: Tensor) -> None:
        self.unbounded, spread = outputs.float().chunk(2, -1)
        self.mean, self.dtype = self.unbounded.tanh(), outputs.dtype
        self.deviation = LEAST_DEVIATION + (1 - LEAST_DEVIATION) * torch.sigmoid(spread + 2)

    def sample(self, noise: Tensor) -> Tensor:
        """From uniform numbers of the means' shape."""
        return (self.mean + self.deviation * torch.special.ndtri(noise.clamp(1e-6, 1 - 1e-6))).to(self.dtype)

    def mode(self) -> Tensor:
        return self.mean.to(self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """Without its constant."""
        return -(0.5 * ((value - self.mean) / self.deviation).square() + self.deviation.log()).sum(-1)

    def entropy(self) -> Tensor:
        """Above the least that it can have."""
        return (self.deviation.log() - math.log(LEAST_DEVIATION)).sum(-1)

    def saturation(self) -> Tensor:
        """How far the means have gone to where tanh is flat, and from where no gradient would bring them back."""
        return (self.unbounded.abs() - FLAT_TANH).clamp(min=0).square().sum(-1)


class Normal:
    """With a variance of 1."""

    def __init__(self, mean: Tensor) -> None:
        self.mean = mean.float()

    def log_prob(self, value: Tensor) -> Tensor:
        """Without its constant."""
        return -0.5 * (self.mean - value).square()

    def __getitem__(self, index: Any) -> "Normal":
        return Normal(self.mean[index])


class TwoHot:
    """A scalar as a categorical over bins that widen exponentially. Its gradients have one size at any scale."""

    def __init__(self, logits: Tensor) -> None:
        self.logits, half = logits.float(), logits.shape[-1] // 2
        symlog = BIN_WIDTH * torch.arange(-half, half + 1, device=logits.device)
        self.bins = symlog.sign() * symlog.abs().expm1()

    @property
    def mean(self) -> Tensor:
        """Opposite bins are taken together, or the rounding of the outer ones would swamp a small mean."""
        probs = self.logits.softmax(-1)
        return 0.5 * ((probs - probs.flip(-1)) * self.bins).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        """Of the distribution on the two nearest bins whose mean is `value`."""
        beyond = ((value[..., None] - self.bins[:-1]) / self.bins.diff()).clamp(0, 1)  # its mass above each bin
        log_probs = self.logits.log_softmax(-1)
        return log_probs[..., 0] + (beyond * log_probs.diff(dim=-1)).sum(-1)

    def __getitem__(self, index: Any) -> "TwoHot":
        return TwoHot(self.logits[index])


Scalar = Normal | TwoHot


class Bernoulli:
    def __init__(self, logit: Tensor) -> None:
        self.logit = logit.float()

    @property
    def mean(self) -> Tensor:
        return self.logit.sigmoid()

    def log_prob(self, value: Tensor) -> Tensor:
        """`value` may lie between 0 and 1."""
        return -F.binary_cross_entropy_with_logits(self.logit, value, reduction="none")
