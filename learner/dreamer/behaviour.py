"""The actor-critics' losses on imagined steps. Tensors are [roles, time, N], and the explorer is the last role."""

import copy

import torch
from torch import Tensor, nn

from actors.policies.layers import MLP, discounted_sums, each_on_its_own
from actors.policies.rssm import head
from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.product import Product
from learner.dreamer.imagination import Dream
from learner.dreamer.world import Heads
from learner.running import Rescaler


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, mix: float) -> Tensor:
    """Returns [roles, T - 1, N] of states [roles, T, N]. A state's return counts the reward for arriving in it."""
    terms, discounts = reward[:, :-1] + discount[:, :-1] * (1 - mix) * value[:, 1:], discount[:, :-1] * mix
    return discounted_sums(terms.transpose(0, 1), discounts.transpose(0, 1), value[:, -1]).transpose(0, 1)


class Critic(nn.Module):
    """The learning critic, the slow copy that gives its targets, and how they judge the actor."""

    def __init__(self, settings: DreamerSettings, role: str) -> None:
        super().__init__()
        self.fast = head(settings.model, 1)
        self.slow = copy.deepcopy(self.fast).requires_grad_(False)
        normalised = role == "explore" and settings.explorer.normalise_advantage
        self.rescaler = Rescaler() if normalised else None
        self.entropy = settings.explorer.entropy if normalised else settings.train.entropy

    def catch_up(self) -> None:
        self.slow.load_state_dict(self.fast.state_dict())

    def judge(self, log_chosen: Tensor, advantage: Tensor, entropy: Tensor) -> Tensor:
        """What the actor maximises: REINFORCE, and its entropy."""
        if self.rescaler:
            advantage = self.rescaler(advantage - advantage.mean())
        return log_chosen * advantage + self.entropy * entropy


def behaviour_loss(
    actors: list[MLP], critics: list[Critic], heads: Heads, bonus: Product, dream: Dream, terminal: Tensor
) -> tuple[Tensor, Metrics, Metrics]:
    """The sum of all the losses, each role's metrics [roles], and the bonus's. `terminal` [N] is step 0's."""
    latent = dream.latent
    bonus_metrics: Metrics = {}
    with torch.no_grad():
        reward = heads.reward(latent)[..., 0]
        if bonus.factors:
            extra, bonus_metrics = bonus.reward(dream.transitions())
            reward[-1] += extra.view_as(reward[-1])
        discount = heads.discount(latent)[..., 0].sigmoid()
        discount[:, 0] = heads.stored_discount(terminal)
        weight = torch.cat([torch.ones_like(discount[:, :1]), discount[:, :-1]], 1).cumprod(1)
        value = each_on_its_own([critic.slow for critic in critics], latent)[..., 0]
        returns = lambda_returns(reward, discount, value, heads.weights.return_lambda)

    # The action taken in state t is action[t + 1], and it earns the return of state t + 1.
    log_probs = each_on_its_own(actors, latent[:, :-2]).log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    chosen, advantage = (log_probs * dream.action[:, 1:-1]).sum(-1), returns[:, 1:] - value[:, :-2]
    aims = [critic.judge(chosen[i], advantage[i], entropy[i]) for i, critic in enumerate(critics)]
    actor_loss = -(weight[:, :-2] * torch.stack(aims)).mean((1, 2))
    estimate = each_on_its_own([critic.fast for critic in critics], latent[:, :-1])[..., 0]
    critic_loss = 0.5 * (weight[:, :-1] * (estimate - returns).square()).mean((1, 2))

    means = {"entropy": entropy.mean((1, 2)), "value": value.mean((1, 2))}
    metrics = {name: x.detach() for name, x in ({"actor_loss": actor_loss, "critic_loss": critic_loss} | means).items()}
    return (actor_loss + critic_loss).sum(), metrics, bonus_metrics
