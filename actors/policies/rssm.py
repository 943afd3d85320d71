"""DreamerV2's recurrent state-space model: a sampled latent z and a recurrent state h, filtered over time.

A single step is a pure function of its weights, so that the learner can compile it and imagination can share it.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.policies.layers import MLP, Affine, Dense, affine, draw, elu_, glorot, one_hot
from configs.dreamer import ModelSettings


def head(size: ModelSettings, outputs: int, hidden: list[int] | None = None) -> MLP:
    """A network on latents (z, h)."""
    return MLP(size.features, hidden or size.hidden, outputs, (size.groups, size.classes))


def advance(z: Tensor, h: Tensor, groups: int, entry: Affine, gates: Affine, norm: Affine) -> tuple[Tensor, Tensor]:
    """The next h, and the input of the gates. The action's share is in the entry's offset."""
    joined = torch.cat([elu_(affine(z, entry, (groups, z.shape[1] // groups))), h], -1)
    parts = affine(joined, gates).float()
    gain, shift = norm
    reset, candidate, update = torch.addcmul(shift, F.layer_norm(parts, parts.shape[-1:], eps=1e-3), gain).chunk(3, -1)
    candidate = torch.tanh(torch.sigmoid(reset) * candidate)
    return torch.lerp(h.float(), candidate, torch.sigmoid(update)).to(h.dtype), joined


def sample_latent(logits: Tensor, uniform: Tensor, dtype: torch.dtype) -> Tensor:
    """One-hot z [N, groups x classes] from logits [N, groups, classes], with straight-through gradients."""
    probs = logits.softmax(-1)
    z = one_hot(draw(probs.detach(), uniform), probs.shape[-1], dtype)
    return (z + (probs - probs.detach()).to(dtype) if probs.requires_grad else z).flatten(-2)


def filter_step(
    z: Tensor, h: Tensor, keep: Tensor, uniform: Tensor, norm: Affine, layers: list[Affine]
) -> tuple[Tensor, ...]:
    """The latent and its logits; z and h for the next row, if it keeps them; what the gates and the posterior got.

    Clearing the state here and not at the next step's start lets the compiler fuse that, and its gradient, away.
    """
    entry, gates, mix, posterior = layers
    h, joined = advance(z, h, uniform.shape[1], entry, gates, norm)
    hidden = elu_(affine(h, mix))
    logits = affine(hidden, posterior).float().unflatten(-1, (uniform.shape[-1], -1))
    z = sample_latent(logits, uniform, h.dtype)
    return torch.cat([z, h], -1), logits, z * keep, h * keep, joined.detach(), hidden.detach()


class _DeferredGradient(torch.autograd.Function):
    """Passes a looped layer's offsets [T, B, outputs] through, and gives its weight one gradient for the whole loop.

    The offsets' gradient is that of the layer's outputs, so one product with the inputs replaces T small ones.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, offsets: Tensor, inputs: list[Tensor]) -> Tensor:
        ctx.inputs = inputs
        return offsets.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return (torch.cat(ctx.inputs).T @ gradient.flatten(0, 1)).float(), gradient, None


class RSSM(nn.Module):
    """The posterior path. The prior belongs to the learner, since acting does not need it."""

    def __init__(self, size: ModelSettings, embedding: int, actions: int) -> None:
        super().__init__()
        self.size, self.actions = size, actions
        self.entry = Dense(size.stoch, size.deter, other_inputs=actions)
        self.entry_action = glorot(actions, size.deter, fans=size.stoch + actions + size.deter)
        self.gates = Dense(2 * size.deter, 3 * size.deter)
        self.gain = nn.Parameter(torch.ones(3 * size.deter))
        self.shift = nn.Parameter(torch.zeros(3 * size.deter))
        self.mix_image = Dense(embedding, size.deter, other_inputs=size.deter)
        self.mix = glorot(size.deter, size.deter, fans=embedding + 2 * size.deter)
        self.posterior = Dense(size.deter, size.stoch)

    def norm(self) -> Affine:
        """The gain and the shift of the gates' LayerNorm. The update gate leans to the old state by 1."""
        reset_and_candidate, update = self.shift.float().tensor_split([2 * self.size.deter])
        return self.gain.float(), torch.cat([reset_and_candidate, update - 1])

    def initial(self, count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        # Requiring gradients, like every later state, saves compiling the first step apart.
        z, h = (self.mix.new_zeros(count, n, dtype=dtype).requires_grad_() for n in (self.size.stoch, self.size.deter))
        return z, h

    def observe(
        self, state: tuple[Tensor, ...], embedding: Tensor, action: Tensor, first: Tensor, step: Callable = filter_step
    ) -> tuple[Tensor, Tensor]:
        """Latents [T, B, z + h] and posterior logits [T, B, groups, classes] of rows [T, B] that follow `state`."""
        (z, h), dtype, shape = state, embedding.dtype, action.shape
        keep = (~first)[..., None].to(dtype)
        uniform = torch.rand(*shape, self.size.groups, device=keep.device)

        # All that does not depend on the state is worked out before the loop, as an offset for each step.
        moves = (one_hot(action, self.actions, dtype) * keep) @ self.entry_action.to(dtype)
        weights = [self.entry.weight, self.gates.weight, self.mix, self.posterior.weight]
        offsets = [moves + self.entry.bias, self.gates.bias, self.mix_image(embedding), self.posterior.bias]
        inputs: list[list[Tensor]] = [[] for _ in weights]
        stepwise = [
            _DeferredGradient.apply(weight, offset.to(dtype).expand(*shape, -1), given).unbind()
            for weight, offset, given in zip(weights, offsets, inputs, strict=True)
        ]
        fixed = [weight.detach().to(dtype) for weight in weights]
        gain, shift = (p.expand(*shape, -1).contiguous().unbind() for p in self.norm())

        steps, z, h = [], z * keep[0], h * keep[0]
        for t, keep_next in enumerate(keep.roll(-1, 0)):
            layers = [(weight, offset[t]) for weight, offset in zip(fixed, stepwise, strict=True)]
            entered = z.detach()
            latent, logits, z, h, joined, hidden = step(z, h, keep_next, uniform[t], (gain[t], shift[t]), layers)
            steps.append((latent, logits))
            given = entered, joined, latent.detach()[:, self.size.stoch :], hidden
            for history, x in zip(inputs, given, strict=True):
                history.append(x)
        latents, all_logits = map(torch.stack, zip(*steps, strict=True))
        return latents, all_logits
