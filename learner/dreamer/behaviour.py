"""An actor-critic's losses on imagined steps."""

import copy

import torch
from torch import Tensor, nn

from actors.policies.layers import MLP, discounted_sums
from actors.policies.rssm import head
from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.product import Product
from learner.dreamer.imagination import Dream
from learner.dreamer.world import Heads


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, mix: float) -> Tensor:
    """Returns [T - 1, N] of states [T, N]. A state's return counts the reward for arriving in it."""
    return discounted_sums(reward[:-1] + discount[:-1] * (1 - mix) * value[1:], discount[:-1] * mix, value[-1])


class Critic(nn.Module):
    """The learning critic, and the slow copy that gives its targets."""

    def __init__(self, settings: DreamerSettings) -> None:
        super().__init__()
        self.settings = settings.train
        self.fast = head(settings.model, 1)
        self.slow = copy.deepcopy(self.fast).requires_grad_(False)

    def catch_up(self) -> None:
        self.slow.load_state_dict(self.fast.state_dict())


def behaviour_loss(
    actor: MLP, critic: Critic, heads: Heads, bonus: Product | None, dream: Dream, terminal: Tensor
) -> tuple[Tensor, Metrics, Metrics]:
    """The sum of the actor's and the critic's losses, their metrics, and the bonus's. `terminal` [N] is step 0's."""
    latent, settings = dream.latent, critic.settings
    bonus_metrics: Metrics = {}
    with torch.no_grad():
        reward = heads.reward(latent)[..., 0]
        if bonus is not None:
            extra, bonus_metrics = bonus.reward(dream.transitions())
            reward = reward + extra.view_as(reward)
        discount = torch.cat([heads.stored_discount(terminal)[None], heads.discount(latent[1:])[..., 0].sigmoid()])
        weight = torch.cat([torch.ones_like(discount[:1]), discount[:-1]]).cumprod(0)
        value = critic.slow(latent)[..., 0]
        returns = lambda_returns(reward, discount, value, settings.return_lambda)

    # The action taken in state t is action[t + 1], and it earns the return of state t + 1.
    log_probs = actor(latent[:-2]).log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    chosen = (log_probs * dream.action[1:-1]).sum(-1)
    actor_loss = -(weight[:-2] * (chosen * (returns[1:] - value[:-2]) + settings.entropy * entropy)).mean()
    critic_loss = 0.5 * (weight[:-1] * (critic.fast(latent[:-1])[..., 0] - returns).square()).mean()

    metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy, "value": value}
    return actor_loss + critic_loss, {name: x.detach().mean() for name, x in metrics.items()}, bonus_metrics
