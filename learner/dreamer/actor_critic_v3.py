"""DreamerV3's way of training the actor-critics. Here a state's value leaves out the reward for arriving in it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actors.networks.distributions import Scalar
from actors.policies.dreamer import DreamerPolicy
from actors.returns import discounted_sums
from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.dreamer.actor_critic import ActorCritic, Dream, lambda_returns
from learner.dreamer.exploration import Bonus
from learner.dreamer.world_model import Replayed, WorldModel
from learner.running import ReturnSpread
from replay.notes import RETURN


class TargetsV3(NamedTuple):
    weight: Tensor  # these four are [roles, horizon, N]
    returns: Tensor
    advantage: Tensor
    slow_value: Tensor
    replay_weight: Tensor  # [N]: 0 for a replayed step that none follows
    replay_returns: Tensor  # [roles, N]
    scale: Tensor  # [roles, 1]: by which advantages are divided


class ActorCriticV3(ActorCritic):
    """Returns bootstrap from the critic itself, which is held near a slow average of its weights."""

    def __init__(self, settings: DreamerSettings, policy: DreamerPolicy, bins: int | None) -> None:
        super().__init__(settings, policy, bins)
        self.spreads = nn.ModuleDict({role: ReturnSpread() for role in self.roles})

    @torch.no_grad()
    def update_target(self, updates: int) -> None:
        slow, fast = list(self.slow_critic.parameters()), list(self.critic.parameters())
        torch._foreach_lerp_(slow, fast, 1 / self.settings.train.slow_critic_every)  # type: ignore[arg-type]

    @torch.no_grad()
    def targets(self, world: WorldModel, bonus: Bonus, dream: Dream, start: Replayed) -> tuple[TargetsV3, Metrics]:
        reward, discount = self.outcomes(world, dream, start)
        reward[:, 0] = start.reward
        metrics = self.add_bonus(reward, bonus, dream)
        value = self.critic(dream.latent).mean
        returns = lambda_returns(reward[:, 1:], discount[:, 1:], value, self.settings.train.return_lambda)
        weight = discount[:, :-1].cumprod(1) / self.settings.gamma
        # Large returns are scaled down, so that one entropy weight fits all games. Small ones may be noise, and stay.
        spread = torch.stack([spread(own) for spread, own in zip(self.spreads.values(), returns.unbind(), strict=True)])
        scale = spread.clamp(min=1)[:, None]
        advantage = self.normalised((returns - value[:, :-1]) / scale[..., None])
        slow_value = self.slow_critic(dream.latent[:, :-1]).mean
        replayed = self._replayed(start, reward[:, 0], returns[:, 0])
        targets = TargetsV3(weight, returns, advantage, slow_value, *replayed, scale)
        return targets, metrics | self.by_role(value=value.mean((1, 2)), return_spread=spread)

    def _replayed(self, start: Replayed, reward: Tensor, imagined: Tensor) -> tuple[Tensor, Tensor]:
        """Returns along the replayed windows: of the rewards that really came, and then of those that are imagined."""
        mix, ended = self.settings.train.return_lambda, start.first[1:, None]
        reward, imagined = (x.unflatten(1, start.first.shape).transpose(0, 1) for x in (reward, imagined))
        discount = start.discount.view_as(start.first)[1:, None] * ~ended
        terms = torch.where(ended, imagined[:-1], reward[1:] + discount * (1 - mix) * imagined[1:])
        returns = torch.cat([discounted_sums(terms, discount * mix, imagined[-1]), imagined[-1:]])
        followed = torch.cat([~start.first[1:], torch.zeros_like(start.first[:1])])
        return followed.flatten().float(), returns.transpose(0, 1).flatten(1)

    def loss(self, dream: Dream, targets: Any, start: Replayed) -> tuple[Tensor, Metrics]:
        loss, metrics = super().loss(dream, targets, start)
        if not self.settings.train.imitation:
            return loss, metrics
        imitation = self.imitation_loss(dream.latent[:, 0], targets, start)
        return loss + self.settings.train.imitation * imitation.sum(), metrics | self.by_role(imitation_loss=imitation)

    def imitation_loss(self, latent: Tensor, targets: TargetsV3, start: Replayed) -> Tensor:
        """Self-imitation (Oh et al. 2018): where real play earned more than expected, do and expect the same."""
        shares = [1.0, self.settings.explorer.game_reward][: len(self.roles)]
        earned, value = torch.stack([share * start.notes[:, RETURN] for share in shares]), self.critic(latent)
        gain = (earned - value.mean.detach()).clamp(min=0) * (earned > 0) * targets.replay_weight
        taken = self.actor(latent).log_prob(start.steps.action.roll(-start.first.shape[1], 0))
        return -(gain / targets.scale * taken + (gain > 0) * value.log_prob(earned)).mean(1)

    def critic_loss(self, value: Scalar, targets: TargetsV3, start: Replayed) -> Tensor:  # type: ignore[override]
        imagined = targets.weight * (value.log_prob(targets.returns) + value.log_prob(targets.slow_value))
        value = self.critic(start.latent.expand(len(self.roles), -1, -1)) if start.latent.requires_grad else value[:, 0]
        replayed = value.log_prob(targets.replay_returns) + value.log_prob(targets.slow_value[:, 0])
        return -imagined.mean((1, 2)) - self.settings.train.replay_critic * (targets.replay_weight * replayed).mean(1)
