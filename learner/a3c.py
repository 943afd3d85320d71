"""A3C's learner: applies the workers' gradients as they arrive, with one shared optimiser."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from actors.envs.environment import random_play
from actors.envs.task import Task
from actors.policies.a3c import A3CPolicy, Gradient
from actors.policies.base import State, Steps, unflatten
from configs.a3c import A3CSettings
from learner.base import Learner, Metrics
from learner.fast.device import Hardware
from learner.optimizer import BETA1, Adam, Optimizer, RMSprop
from replay.gradients import Gradients

PIXEL_SAMPLES = 2000  # of a screen, whose statistics are then fixed
FIRST_SAMPLES = 100  # of other observations, whose statistics follow the run


def _merged(gradients: list[Gradient]) -> np.ndarray:
    """The sum over the root of the count. Its noise is that of one gradient, so one clip and one rate fit any count."""
    first, *others = (gradient.values for gradient in gradients)
    if not others:
        return first
    total = first + others.pop()
    for values in others:
        total += values
    total /= len(gradients) ** 0.5
    return total


class A3CLearner(Learner):
    policy: A3CPolicy
    optimizer: Optimizer

    def __init__(self, settings: A3CSettings, task: Task, hardware: Hardware) -> None:
        super().__init__()
        self.policy = A3CPolicy(settings, task)
        if task.is_screen:
            self.policy.network.standardise_like(Steps.of(random_play(settings, task, PIXEL_SAMPLES)).image)
        else:
            self._update_scaling(random_play(settings, task, FIRST_SAMPLES)[:, None])
        self.standardises_returns = task.reward == "raw" and not task.is_screen
        self.settings, train, self.envs = settings, settings.train, settings.envs_per_worker
        if train.optimizer == "adam":
            self.optimizer = Adam(self.policy, train.lr, train.clip * self.envs, eps=1e-8, amsgrad=True)
        else:
            self.optimizer = RMSprop(self.policy, train.lr, train.clip * self.envs, smoothing=0.99, eps=0.1)
        self.to(hardware.device)

    def _update_scaling(self, rows: np.ndarray) -> None:
        self.policy.network.inputs.update(*(field.to(self.device) for field in Steps.of(rows)[:2]))

    def _learn(self, batch: Gradients) -> tuple[Metrics, None]:
        members: list[Gradient] = batch.members
        for member in members:
            if member.seen is not None:
                self._update_scaling(member.seen)
            if self.standardises_returns:
                self.policy.returns.update(member.metrics["a3c/return"], member.metrics["a3c/return_deviation"])
        parameters = list(self.optimizer.trained.values())
        for parameter, values in zip(parameters, unflatten(_merged(members), parameters), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(values)
        if self.settings.train.damp_stale:
            self._damp(batch.staleness)
        norm = self.optimizer.step() / self.envs
        metrics = {name: norm.new_tensor(fmean(each.metrics[name] for each in members)) for name in members[0].metrics}
        return metrics | {"gradient_norm/a3c": norm}, None

    def _damp(self, staleness: float) -> None:
        """Late gradients push on in a direction that is already taken, as momentum does, and so overshoot."""
        self.optimizer.lr = self.settings.train.lr / (1 + staleness) ** 0.5
        if isinstance(self.optimizer, Adam):
            self.optimizer.beta1 = BETA1 / (1 + staleness)

    def explain(self, state: State, steps: Steps, evaluating: bool) -> dict[str, Tensor]:
        encoded, size = self.policy.network.encode(steps.image, steps.vector), self.policy.settings.model
        scalars, deviation = {"value": self.policy.returns.restore(encoded.value[0])}, self.policy.returns.deviation
        if not self.policy.network.inputs.has_image:
            return scalars | ({"variance": deviation**2 * encoded.variance[0]} if size.variance else {})
        value, *log_variance = encoded.maps[0].unbind(-1)
        maps = {"value map": value} if size.attention == "none" else {"attention": 1 + value}
        if size.variance:
            maps["variance"] = self.policy.network.variance(log_variance[0])
        return maps | scalars
