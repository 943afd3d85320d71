"""Rolls an actor forward in the world model. REINFORCE needs no gradient through this."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from actors.policies.layers import MLP, Affine, draw, feed_forward, one_hot
from actors.policies.rssm import RSSM, advance, sample_latent
from learner.bonuses.latent import Transitions


class Dream(NamedTuple):
    """From N replayed rows. Step 0 is the replayed one, and `action[t]` led to `latent[t]`."""

    path: Tensor  # [2 + horizon, N, features]: the latent before step 0, then the latent of each step
    action: Tensor  # [1 + horizon, N, actions], one-hot

    @property
    def latent(self) -> Tensor:
        return self.path[1:]

    def transitions(self) -> Transitions:
        return Transitions(self.path[:-1].flatten(0, 1), self.action.flatten(0, 1), self.path[1:].flatten(0, 1))


def imagine_step(
    latent: Tensor, uniform: Tensor, actor: list[Affine], cell: list[Affine], prior: list[Affine]
) -> tuple[Tensor, Tensor]:
    """The next latent, and the action that led to it. Of `uniform` [N, 1 + groups], column 0 draws the action."""
    (entry, moves), gates, norm = cell
    stoch, groups = len(entry), uniform.shape[1] - 1
    probs = feed_forward(latent, actor, (groups, stoch // groups)).float().softmax(-1)
    action = draw(probs, uniform[:, 0])
    h, _ = advance(latent[:, :stoch], latent[:, stoch:], groups, (entry, moves[action]), gates, norm)
    logits = feed_forward(h, prior).float().unflatten(-1, (groups, -1))
    z = sample_latent(logits, uniform[:, 1:]).to(h.dtype)
    return torch.cat([z, h], -1), one_hot(action, probs.shape[-1], h.dtype)


@torch.no_grad()
def imagine(
    start: Transitions, horizon: int, actor: MLP, rssm: RSSM, prior: MLP, step: Callable = imagine_step
) -> Dream:
    latent, dtype = start.after, start.after.dtype
    entry = rssm.entry.weight.to(dtype), (rssm.entry_action + rssm.entry.bias).to(dtype)
    weights = actor.cast(dtype), [entry, rssm.gates.cast(dtype), (rssm.gain, rssm.shift)], prior.cast(dtype)
    path, actions = [start.before, latent], [start.action]
    for uniform in torch.rand(horizon, len(latent), 1 + rssm.size.groups, device=latent.device):
        latent, action = step(latent, uniform, *weights)
        path.append(latent)
        actions.append(action)
    return Dream(torch.stack(path), torch.stack(actions))
