"""One Rainbow update, and the bonus that new frames get before they are stored."""

import copy
import logging
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.distributions import one_hot
from actors.policies.base import Steps
from actors.policies.rainbow import RainbowPolicy
from configs.rainbow import RainbowSettings
from learner.base import Learner, Metrics
from learner.bonuses.loading import make_bonuses
from learner.bonuses.observer import Observer, frame_contracts
from learner.fast.accelerator import Accelerator
from learner.fast.device import Hardware, read_later
from learner.fast.paths import Path
from learner.fast.update import Update
from learner.optimizer import Adam
from learner.rainbow.targets import project, transitions
from replay.record import Batch
from replay.streams import Memory

log = logging.getLogger("tanken")


class RainbowLearner(Learner):
    policy: RainbowPolicy

    def __init__(self, settings: RainbowSettings, task: Task, hardware: Hardware) -> None:
        super().__init__()
        self.settings, self.actions = settings, task.actions
        self.policy = RainbowPolicy(settings, task)
        self.target = copy.deepcopy(self.policy.network).requires_grad_(False)
        self.optimizer = Adam(self.policy, settings.train.lr, clip=math.inf, eps=1.5e-4)
        bonuses = make_bonuses(settings.bonus, frame_contracts(settings, task))
        self.bonus = Observer(bonuses, self.policy.inputs.pixels, hardware.captures)
        self.to(hardware.device)

        self.relabel = self._add_bonus if self.bonus else None
        self._bonuses: list[tuple[float, float]] = []  # of each rollout: the mean, and the share that fills the clip
        self._has_warned = False
        state, networks = nn.ModuleList([self.policy, self.optimizer]), nn.ModuleList([self.policy, self.target])
        update = Update(self.backward, {"rainbow": self.optimizer}, state, networks, blocks=[self.losses])
        self.accelerator = Accelerator(update, hardware)

    def _learn(self, batch: Batch) -> tuple[Metrics, Callable[[], np.ndarray]]:
        if self.updates % self.settings.train.target_every == 0:
            self.target.load_state_dict(self.policy.network.state_dict())
        metrics = self.accelerator(*self.tensors(batch))
        return metrics, read_later(metrics.pop("priorities"))

    def tensors(self, batch: Batch) -> list[Tensor]:
        """A batch as `backward` takes it."""
        return [torch.from_numpy(batch.weights), *Steps.of(batch.rows)]

    def backward(self, path: Path, weights: Tensor, *fields: Tensor) -> Metrics:
        """Leaves the gradients of the loss on windows [stack + n, B]. Their new priorities come with the metrics."""
        windows = Steps(*fields)
        self.policy.inputs.update(windows.image, windows.vector)
        with path.autocast():
            losses, value = self.losses(windows)
        (weights * losses).mean().backward()
        return {"loss/rainbow": losses.detach().mean(), "task/value": value, "priorities": losses.detach().sqrt()}

    def losses(self, windows: Steps) -> tuple[Tensor, Tensor]:
        """Each window's cross-entropy [B], and the mean value of the targets."""
        image, vector = self.policy.inputs(windows.image, windows.vector)
        windows = windows._replace(image=image, vector=vector)
        step, support = transitions(windows, self.settings.model.stack, self.settings.gamma), self.target.support()
        with torch.no_grad():
            later = self.target(*step.next_state)
            best = self._of_action(later, self.target.greedy(later)).exp()
            target = project(best, step.reward, step.discount, support)
        log_probs = self._of_action(self.policy.network(*step.state), step.action)
        return -(target * log_probs).sum(-1) * step.acted, (target * support).sum(-1).mean()

    def _of_action(self, log_probs: Tensor, action: Tensor) -> Tensor:
        return (log_probs * one_hot(action, self.actions, log_probs.dtype)[..., None]).sum(1)

    def _add_bonus(self, rows: np.ndarray, memory: Memory) -> np.ndarray:
        bonus = self.settings.bonus.scale * self.settings.bonus.formula(self.bonus(rows, memory, self.device))
        self._bonuses.append((bonus.clip(max=1).mean(), (bonus >= 1).mean()))

        # Clipped to [-1, 1] with the reward, but never so as to cut off the reward's own noise.
        reward = rows["reward"][1:]
        return np.clip(reward + bonus, np.minimum(reward, -1), np.maximum(reward, 1))

    def metrics(self) -> dict[str, float]:
        seen, self._bonuses = self._bonuses, []
        if not seen:
            return super().metrics()
        mean, clipped = np.mean(seen, 0).tolist()
        if clipped > 0.5 and self.updates and not self._has_warned:  # at first every frame is new
            log.warning("The bonus is above 1 at most steps, and the clip hides the game's rewards. Lower bonus.scale.")
            self._has_warned = True
        return super().metrics() | {"bonus/reward": mean, "bonus/clipped": clipped}
