"""Rolls actors forward in the world model, as one batch. REINFORCE needs no gradient through this."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from actors.policies.layers import MLP, Affine, draw, feed_forward, one_hot, side_by_side
from actors.policies.rssm import RSSM, advance, sample_latent
from learner.bonuses.latent import Transitions


class Dream(NamedTuple):
    """Of each actor, from the same N replayed rows. Step 0 is the replayed one, and `action[t]` led to `latent[t]`."""

    before: Tensor  # [N, features]: the latent before step 0
    latent: Tensor  # [actors, 1 + horizon, N, features]
    action: Tensor  # [actors, 1 + horizon, N, actions], one-hot

    def transitions(self) -> Transitions:
        """The last actor's."""
        after, action = self.latent[-1].flatten(0, 1), self.action[-1].flatten(0, 1)
        return Transitions(torch.cat([self.before, after[: -len(self.before)]]), action, after)


def imagine_step(
    latent: Tensor, uniform: Tensor, actors: list[Affine], cell: list[Affine], prior: list[Affine]
) -> tuple[Tensor, Tensor]:
    """The next latents [actors, N, features], and the actions that led to them.

    Of `uniform` [actors x N, 1 + groups], column 0 draws the action.
    """
    (entry, moves), gates, norm = cell
    stoch, groups = len(entry), uniform.shape[1] - 1
    probs = feed_forward(latent, actors, (groups, stoch // groups)).flatten(0, 1).float().softmax(-1)
    action, (z, h) = draw(probs, uniform[:, 0]), latent.flatten(0, 1).tensor_split([stoch], 1)
    h, _ = advance(z, h, groups, (entry, moves[action]), gates, norm)
    logits = feed_forward(h, prior).float().unflatten(-1, (groups, -1))
    z = sample_latent(logits, uniform[:, 1:], h.dtype)
    return torch.cat([z, h], -1).view_as(latent), action.view(latent.shape[:2])


@torch.no_grad()
def imagine(
    start: Transitions, horizon: int, actors: Sequence[MLP], rssm: RSSM, prior: MLP, step: Callable = imagine_step
) -> Dream:
    latent, dtype = start.after.repeat(len(actors), 1, 1), start.after.dtype
    entry = rssm.entry.weight.to(dtype), (rssm.entry_action + rssm.entry.bias).to(dtype)
    weights = side_by_side(actors, dtype), [entry, rssm.gates.cast(dtype), rssm.norm()], prior.cast(dtype)
    latents, actions = [latent], []
    for uniform in torch.rand(horizon, len(actors) * len(start.after), 1 + rssm.size.groups, device=latent.device):
        latent, action = step(latent, uniform, *weights)
        latents.append(latent)
        actions.append(action)
    chosen = one_hot(torch.stack(actions, 1), rssm.actions, dtype)
    return Dream(start.before, torch.stack(latents, 1), torch.cat([start.action.expand_as(chosen[:, :1]), chosen], 1))
