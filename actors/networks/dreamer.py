"""Dreamer's recurrent state-space model and actor.

The model's state, a latent, has two parts: z is sampled from groups of categoricals, and h is the state of a GRU.
"""

from functools import partial

import torch
from torch import Tensor, nn

from actors.networks.actions import ActionDistribution, Coding
from actors.networks.distributions import Categorical, Groups, Mixture
from actors.networks.layers import (
    INITIALISERS,
    BlockGRUCell,
    Ensemble,
    GRUCell,
    Head,
    OneHotLinear,
    Scan,
    activation,
    mlp,
)
from configs.dreamer import ModelSettings


class RSSM(nn.Module):
    """The paper's layers on (z, action) and on (h, embedding) are each written as the sum of two.

    The halves on the action and the embedding do not depend on the state, so `observe` applies them before its loop.
    """

    def __init__(self, size: ModelSettings, embedding: int, actions: Coding) -> None:
        super().__init__()
        self.size, self.actions, units = size, actions, size.rssm_units or size.deter
        self.make_cell(units)
        self.embed_in = nn.Linear(embedding, units, bias=False)
        self.obs_out = nn.Linear(size.deter, units)
        self.obs_activation = activation(units, size.norm)
        self.posterior = Head(nn.Linear(units, size.stoch), self.distribution)
        outputs = size.mixture * (size.stoch + size.is_mixed)
        self.prior = Head(mlp(size.deter, [units] * size.prior_layers, outputs, size.norm), self.prior_distribution)
        self.scan = Scan()
        self.apply(initialise := INITIALISERS[size.init])
        initialise(self.img_in, self.action_in)
        initialise(self.obs_out, self.embed_in)

    def make_cell(self, units: int) -> None:
        is_one_hot = len(self.actions.choices) == 1
        self.action_in: nn.Module = (OneHotLinear if is_one_hot else partial(nn.Linear, bias=False))(
            self.actions.width, units
        )
        self.img_in: nn.Module = nn.Linear(self.size.stoch, units)
        self.img_activation = activation(units, self.size.norm)
        self.gru: nn.Module = GRUCell(units, self.size.deter)

    def recur(self, z: Tensor, h: Tensor, action: Tensor) -> Tensor:
        """The cell: the next h. `action` has been through `action_in`."""
        x = self.img_activation(self.img_in(z) + action)
        return self.gru(x, h)

    def distribution(self, logits: Tensor) -> Groups:
        """Of z, from logits [..., groups x classes]."""
        return Groups(logits.unflatten(-1, (self.size.groups, self.size.classes)), self.size.unimix)

    def prior_distribution(self, logits: Tensor) -> Groups | Mixture:
        """With independent groups, an unlikely event that changes many of them, as a new room does, is never drawn."""
        if not self.size.is_mixed:
            return self.distribution(logits)
        parts, weights = logits.split([self.size.mixture * self.size.stoch, self.size.mixture], -1)
        return Mixture(Categorical(weights), self.distribution(parts.unflatten(-1, (self.size.mixture, -1))))

    def initial(self, count: int) -> tuple[Tensor, Tensor]:
        like = self.obs_out.weight
        return like.new_zeros(count, self.size.stoch), like.new_zeros(count, self.size.deter)

    def split(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        return latent[..., : self.size.stoch], latent[..., self.size.stoch :]

    def img_step(self, latent: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """The latent that follows an encoded action, drawn from the prior with uniform noise [..., size.draws]."""
        h = self.recur(*self.split(latent), self.action_in(action.clamp(-1, 1)))
        return torch.cat([self.prior(h).sample(noise).flatten(-2), h], -1)

    def obs_step(self, z: Tensor, h: Tensor, action: Tensor, embed: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        """The next z and h once an observation is known, and the posterior's logits."""
        h = self.recur(z, h, action)
        posterior = self.posterior(self.obs_activation(self.obs_out(h) + embed))
        return posterior.sample(noise).flatten(-2), h, posterior.logits.flatten(-2)

    def observe(
        self, state: tuple[Tensor, ...], action: Tensor, embed: Tensor, first: Tensor, noise: Tensor
    ) -> list[Tensor]:
        """Filters rows [T, B] that follow the state (z, h). Returns what `obs_step` does, for each."""
        return self.scan(self.obs_step, state, first, self.action_in(action), self.embed_in(embed), noise)

    def previous_action(self, action: Tensor, first: Tensor) -> Tensor:
        """Encoded and clipped, and zero at an episode's first row, to which no action led."""
        return self.actions.encode(action, self.obs_out.weight.dtype).clamp(-1, 1) * ~first[..., None]


class BlockRSSM(RSSM):
    """With DreamerV3's cell, in which z, h and the action each have a layer of their own."""

    def make_cell(self, units: int) -> None:
        size = self.size
        self.action_in, self.img_in, self.state_in = (
            nn.Sequential(nn.Linear(inputs, units), activation(units, size.norm))
            for inputs in (self.actions.width, size.stoch, size.deter)
        )
        self.gru = BlockGRUCell(3 * units, size.deter, size.blocks, size.norm)

    def recur(self, z: Tensor, h: Tensor, action: Tensor) -> Tensor:
        return self.gru(torch.cat([self.state_in(h), self.img_in(z), action], -1), h)


def head_network(size: ModelSettings, outputs: int | None = None, layers: int = 0) -> nn.Sequential:
    """On latents. With normalised layers it starts at zero, or it would begin with strong and baseless opinions."""
    network = mlp(size.features, [size.units] * (layers or size.layers), outputs, size.norm, size.init)
    if size.norm != "none":
        nn.init.zeros_(network[-1].get_parameter("weight"))
    return network


def make_actor(size: ModelSettings, actions: Coding, roles: list[str]) -> Head[ActionDistribution]:
    """One network for each role, from latents [roles, ..., features] to actions."""
    networks = Ensemble({role: head_network(size, actions.outputs) for role in roles})
    return Head(networks, partial(actions.distribution, unimix=size.unimix))
