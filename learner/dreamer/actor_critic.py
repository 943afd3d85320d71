"""The actor-critics, which learn in the world model's imagination.

Tensors are [roles, time, N]. The task policy is the first role, and the explorer, if there is one, is the last.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actors.networks.distributions import Normal, Scalar, TwoHot
from actors.networks.dreamer import RSSM, head_network
from actors.networks.layers import Ensemble, Head
from actors.policies.dreamer import DreamerPolicy
from actors.returns import discounted_sums
from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.latent import Transitions
from learner.dreamer.exploration import Bonus
from learner.dreamer.world_model import Replayed, WorldModel
from learner.running import Standardise

ENTROPY_STEP, ENTROPY_SCALES = 0.05, (1e-4, 0.1)


class Dream(NamedTuple):
    """Each role's imagined steps from the same N replayed ones, which are step 0. `action[t]` led to `latent[t]`."""

    before: Tensor  # [N, features]: the latent before step 0
    latent: Tensor  # [roles, 1 + horizon, N, features]
    action: Tensor  # [roles, 1 + horizon, N, actions], encoded; a continuous one is not yet clipped

    def transitions(self) -> Transitions:
        """The explorer's."""
        after, action = self.latent[-1].flatten(0, 1), self.action[-1].flatten(0, 1).clamp(-1, 1)
        return Transitions(torch.cat([self.before, after[: -len(self.before)]]), action, after)


class Targets(NamedTuple):
    weight: Tensor  # [roles, horizon, N]: the chance that the episode lasts until a step, discounted
    returns: Tensor  # [roles, horizon, N]
    advantage: Tensor  # [roles, horizon - 1, N]: of the action taken at a step


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, mix: float) -> Tensor:
    """Returns [roles, T, N] of the first T of T + 1 states, from T rewards and discounts and all the states' values."""
    terms, discounts = reward + discount * (1 - mix) * value[:, 1:], discount * mix
    return discounted_sums(terms.transpose(0, 1), discounts.transpose(0, 1), value[:, -1]).transpose(0, 1)


class ActorCritic(nn.Module):
    """DreamerV2's, in which a state's value counts the reward for arriving in it. It shares the policy's actor."""

    entropy_scale: Tensor

    def __init__(self, settings: DreamerSettings, policy: DreamerPolicy, bins: int | None) -> None:
        super().__init__()
        size, self.settings, self.actor = settings.model, settings, policy.actor
        self.roles = roles = policy.roles
        critics = Ensemble({role: head_network(size, bins) for role in roles})
        self.critic: Head[Scalar] = Head(critics, TwoHot if size.two_hot else Normal)
        self.slow_critic = copy.deepcopy(self.critic).requires_grad_(False)

        self.normalisers = nn.ModuleDict({role: nn.Identity() for role in roles})
        entropy = dict.fromkeys(roles, settings.train.entropy)
        if "explore" in roles and settings.explorer.normalise_advantage:
            self.normalisers["explore"], entropy["explore"] = Standardise(), settings.explorer.entropy
        self.target_entropy = settings.explorer.target_entropy * policy.actions.largest_entropy
        scales = torch.tensor(list(entropy.values()))[:, None, None]
        self.register_buffer("entropy_scale", scales, persistent=bool(self.target_entropy))

    def steer_entropy(self, metrics: Metrics, dense_share: Tensor) -> Metrics:
        """Moves the weight of the collecting policy's entropy, in proportion to how far that is from its target.

        Dense rewards need no search but good play, which the model must see. So there the weight is the usual one.
        """
        role, scale = self.roles[-1], self.entropy_scale[-1, 0, 0]
        change = (ENTROPY_STEP * (1 - metrics[f"{role}/entropy"] / self.target_entropy)).exp()
        scale.mul_(change).clamp_(*ENTROPY_SCALES)
        if self.settings.explorer.game_reward:
            scale.masked_fill_(dense_share > 0.5, self.settings.train.entropy)
        return {f"{role}/entropy_scale": scale.clone()}

    def update_target(self, updates: int) -> None:
        if updates % self.settings.train.slow_critic_every == 0:
            self.slow_critic.load_state_dict(self.critic.state_dict())

    @torch.no_grad()
    def imagine(self, rssm: RSSM, start: Transitions, noise: Tensor) -> Dream:
        """REINFORCE needs no gradient through this. `noise` is [horizon, roles, N, an action's parts + draws]."""
        steps = [(start.after.repeat(len(self.roles), 1, 1), start.action.expand(len(self.roles), -1, -1))]
        for own_noise in noise:
            steps.append(self.imagine_step(rssm, steps[-1][0], own_noise))
        return Dream(start.before, *(torch.stack(part, 1) for part in zip(*steps, strict=True)))

    def imagine_step(self, rssm: RSSM, latent: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The next latent, and the action that led to it."""
        draws = rssm.size.draws
        action = self.actor(latent).sample(noise[..., :-draws].view(*noise.shape[:-1], *rssm.actions.shape))
        return rssm.img_step(latent, action, noise[..., -draws:]), action

    def outcomes(self, world: WorldModel, dream: Dream, start: Replayed) -> tuple[Tensor, Tensor]:
        """The game's reward for arriving in each latent, and the discount of what follows it."""
        reward, discount = (head.mean for head in world.predict(dream.latent))
        discount[:, 0] = start.discount
        return reward, discount

    def add_bonus(self, reward: Tensor, bonus: Bonus, dream: Dream) -> Metrics:
        """To the explorer's rewards, in place."""
        if not bonus.factors:
            return {}
        extra, metrics = bonus.reward(dream.transitions())
        reward[-1] = self.settings.explorer.game_reward * reward[-1] + extra.view_as(reward[-1])
        return metrics

    @torch.no_grad()
    def targets(self, world: WorldModel, bonus: Bonus, dream: Dream, start: Replayed) -> tuple[Any, Metrics]:
        reward, discount = self.outcomes(world, dream, start)
        metrics = self.add_bonus(reward, bonus, dream)
        weight = torch.cat([torch.ones_like(discount[:, :1]), discount[:, :-2]], 1).cumprod(1)
        value = self.slow_critic(dream.latent).mean
        returns = lambda_returns(reward[:, :-1], discount[:, :-1], value, self.settings.train.return_lambda)
        advantage = self.normalised(returns[:, 1:] - value[:, :-2])  # an action earns the next step's return
        return Targets(weight, returns, advantage), metrics | self.by_role(value=value.mean((1, 2)))

    def loss(self, dream: Dream, targets: Targets, start: Replayed) -> tuple[Tensor, Metrics]:
        """The sum of every actor's and critic's loss."""
        steps = targets.advantage.shape[1]
        policy = self.actor(dream.latent[:, :steps])
        log_prob, entropy = policy.log_prob(dream.action[:, 1 : 1 + steps]), policy.entropy()
        actor_objective = log_prob * targets.advantage + self.entropy_scale * entropy
        actor_loss = -(targets.weight[:, :steps] * actor_objective).mean((1, 2))
        critic_loss = self.critic_loss(self.critic(dream.latent[:, :-1]), targets, start)
        metrics = self.by_role(actor_loss=actor_loss, critic_loss=critic_loss, entropy=entropy.mean((1, 2)))
        return (actor_loss + critic_loss).sum(), metrics

    def critic_loss(self, value: Scalar, targets: Targets, start: Replayed) -> Tensor:
        return -(targets.weight * value.log_prob(targets.returns)).mean((1, 2))

    def normalised(self, advantage: Tensor) -> Tensor:
        pairs = zip(self.normalisers.values(), advantage.unbind(), strict=True)
        return torch.stack([normalise(own) for normalise, own in pairs])

    def by_role(self, **values: Tensor) -> Metrics:
        return {f"{role}/{name}": x[i].detach() for i, role in enumerate(self.roles) for name, x in values.items()}
