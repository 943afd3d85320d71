"""How A3C acts. A worker sends the gradient of each rollout, so the loss is here too."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actors.envs.task import Task
from actors.networks.a3c import A3CNetwork, Encoding
from actors.networks.actions import ActionDistribution
from actors.networks.distributions import BoundedNormal
from actors.networks.scaling import StandardisedReturns
from actors.policies.base import Policy, State, Steps, flatten
from actors.returns import discounted_sums
from configs.a3c import A3CSettings

SATURATION_SCALE = 0.1


class Gradient(NamedTuple):
    values: np.ndarray  # flat, in the order of the policy's parameters
    metrics: dict[str, float]
    seen: np.ndarray | None = None  # rows, from which the learner keeps the statistics of observations


def gaussian_loss(error: Tensor, variance: Tensor) -> Tensor:
    """Twice the negative log-likelihood, less its constant: the squared error when the variance is 1."""
    return error.square() / variance + variance.log()


def n_step_returns(steps: Steps, value: Tensor, gamma: float) -> Tensor:
    """Returns [T, E] of all but the last of rows [T + 1, E]. A time limit, like the rollout's end, bootstraps."""
    ended = steps.first[1:]
    terms = torch.where(ended, value[:-1], steps.reward[1:])
    return discounted_sums(terms, gamma * ~(ended | steps.terminal[1:]), value[-1])


class A3CPolicy(Policy):
    def __init__(self, settings: A3CSettings, task: Task) -> None:
        super().__init__()
        self.settings, self.is_screen = settings, task.is_screen
        self.network = A3CNetwork(settings, task)
        self.actions = self.network.actions
        self.returns = StandardisedReturns()  # the identity, unless the learner updates it

    def initial(self, count: int) -> State:
        return self.network.initial(count)

    def act(self, state: State, steps: Steps, evaluating: bool) -> tuple[Tensor, State]:
        """Samples in evaluation too: the policy's own distribution is what A3C improves."""
        state = self.network.lstm_step(state, self.network.encode(steps.image, steps.vector).lstm_input, steps.first)
        noise = torch.rand(len(steps.first), *self.actions.shape)
        return self.actions.decode(self.network.actor(state[0]).sample(noise)), state

    def loss(self, state: State, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """Of rows [T + 1, E], summed over time and environments. All the convolutions run as one batch."""
        network, outputs = self.network, []
        encoded = Encoding(*(x.unflatten(0, steps.first.shape) for x in network.encode(*steps.flat()[:2])))
        for lstm_input, first in zip(encoded.lstm_input[:-1], steps.first[:-1], strict=True):
            state = network.lstm_step(state, lstm_input, first)
            outputs.append(state[0])
        loss, metrics = self.loss_of(network.actor(torch.stack(outputs)), encoded.value, encoded.variance[:-1], steps)
        if network.gates and network.is_local:
            loss = loss + self.settings.train.gate_cost * (1 + encoded.maps[:-1, ..., 0]).square().mean((2, 3)).sum()
        return loss, metrics

    def loss_of(
        self, policy: ActionDistribution, value: Tensor, variance: Tensor, steps: Steps
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`value` is of all T + 1 rows, `policy` and `variance` of the first T."""
        log_prob, entropy = policy.log_prob(self.actions.encode(steps.action[1:], torch.float32)), policy.entropy()
        value, deviation = self.returns.restore(value), self.returns.deviation
        returns = n_step_returns(steps, value.detach(), self.settings.gamma)
        error = (returns - value[:-1]) / deviation
        train = self.settings.train
        value_loss = train.value_scale * gaussian_loss(error, variance) * variance.detach() ** train.beta
        advantage = error * variance ** (train.beta - 1) if train.weight_policy else error
        losses = value_loss - log_prob * advantage.detach() - train.entropy * entropy
        if isinstance(policy, BoundedNormal):
            losses = losses + SATURATION_SCALE * policy.saturation()

        acted = ~steps.first[1:]  # an episode's last row has no action
        metrics = {"a3c/entropy": entropy.mean(), "a3c/value": value.mean(), "a3c/return": returns.mean()}
        metrics["a3c/return_deviation"] = returns.std(correction=0)
        metrics["a3c/squared_error"] = deviation**2 * error.square().mean()
        if self.settings.model.variance:
            variance = deviation**2 * variance
            metrics |= {"a3c/variance_mean": variance.mean(), "a3c/variance_min": variance.min()}
        return (losses * acted).sum(), metrics

    def payload(self, state: State, rows: np.ndarray) -> Gradient:
        loss, metrics = self.loss(state, Steps.of(rows))
        values = flatten(torch.autograd.grad(loss, list(self.parameters()))).numpy()
        seen = None if self.is_screen else rows[:, :1] if self.network.inputs.has_image else rows
        return Gradient(values, {name: value.item() for name, value in metrics.items()}, seen)
