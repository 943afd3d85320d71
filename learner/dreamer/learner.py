"""One Dreamer update, in the paper's order: filter the windows, learn the world model, imagine, learn behaviours."""

import logging
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.autoencoder import convolutions_for
from actors.policies.base import State, Steps
from actors.policies.dreamer import DreamerPolicy
from configs.bonus import is_users_kind
from configs.dreamer import DreamerSettings
from learner.base import Diagnosis, Learner, Metrics
from learner.bonuses.dreamed import DreamedBonus
from learner.bonuses.latent import Transitions
from learner.dreamer.actor_critic import ActorCritic, Dream
from learner.dreamer.actor_critic_v3 import ActorCriticV3
from learner.dreamer.diagnosis import diagnose
from learner.dreamer.exploration import make_exploration
from learner.dreamer.world_model import Replayed, WorldModel
from learner.fast.accelerator import Accelerator
from learner.fast.device import Hardware, read_later
from learner.fast.paths import Path
from learner.fast.update import Update
from learner.optimizer import Adam, LaProp
from replay.notes import Noting, blank_notes
from replay.record import Batch
from replay.streams import Memory

log = logging.getLogger("tanken")


class DreamerLearner(Learner):
    policy: DreamerPolicy
    _windows: Steps | None = None  # the last batch

    def __init__(self, settings: DreamerSettings, task: Task, hardware: Hardware) -> None:
        super().__init__()
        settings = settings.with_gamma_chosen(task.repeat)
        self.settings = train = settings.train
        self.ranks_windows = settings.hard_windows > 0
        self.policy = policy = DreamerPolicy(settings, task)
        if task.has_image and convolutions_for(settings.model, task) != settings.model.convolutions:
            log.warning("This preset's convolutions need other images, such as env.size=64. Using patches instead.")
        self.world = WorldModel(settings, task, policy.encoder, policy.rssm)
        kind = {"v2": ActorCritic, "v3": ActorCriticV3}[train.actor_critic]
        self.actor_critic = behaviour = kind(settings, policy, settings.bins(task.reward))
        self.bonus, self.observer, repeatable = make_exploration(settings, task, policy, hardware)
        if train.imitation or settings.explorer.target_entropy or self.observer:
            self.noting = Noting(settings.gamma, len(self.observer), self._observe)
        networks = nn.ModuleList([self.world, behaviour])
        if isinstance(self.bonus, DreamedBonus) and not is_users_kind(settings.bonus.kind):
            networks.append(self.bonus)  # the layers of the others are not rewritten

        rates: dict[str, tuple[nn.Module, float]] = {"model": (self.world, train.model_lr)}
        rates |= {f"bonus_{name}": (factor, settings.bonus.lr) for name, factor in self.bonus.networks.items()}
        for role in policy.roles:
            rates[f"{role}_actor"] = behaviour.actor.network.get_submodule(role), train.actor_lr
            rates[f"{role}_critic"] = behaviour.critic.network.get_submodule(role), train.critic_lr
        optimizer = {"adam": Adam, "laprop": LaProp}[train.optimizer]
        optimizers = {name: optimizer(*rate, train.clip, train.decay, train.eps) for name, rate in rates.items()}
        self.optimizers = nn.ModuleDict(optimizers)
        self.to(hardware.device)

        blocks: list[Callable] = [policy.encoder.update_scaling, self.world.encode, self.world.loss, self.bonus.losses]
        blocks += [behaviour.imagine_step, behaviour.targets, behaviour.loss]
        self.accelerator = Accelerator(Update(self.backward, optimizers, self, networks, blocks, repeatable), hardware)

    def _learn(self, batch: Batch) -> tuple[Metrics, Callable[[], np.ndarray] | None]:
        self.actor_critic.update_target(self.updates)
        self.bonus.before_update(self.updates)
        tensors = self.tensors(batch)
        self._windows, metrics = Steps(*tensors[:-2]), self.accelerator(*tensors)
        return metrics, read_later(metrics.pop("priorities")) if self.ranks_windows else None

    def tensors(self, batch: Batch) -> list[Tensor]:
        """A batch as `backward` takes it."""
        notes = batch.notes if batch.notes is not None else blank_notes(batch.rows.shape, len(self.observer))
        return [*Steps.of(batch.rows), torch.from_numpy(notes), torch.from_numpy(batch.weights)]

    def _observe(self, rows: np.ndarray, memory: Memory) -> np.ndarray:
        return np.stack(list(self.observer(rows, memory, self.device).values()), -1)

    def backward(self, path: Path, *fields: Tensor) -> Metrics:
        """Leaves the gradients of all losses on windows [T, B], with their notes and weights, for the optimisers."""
        windows, (notes, weights) = Steps(*fields[:-2]), fields[-2:]
        self.world.encoder.update_scaling(windows)
        with path.autocast():
            filtered = self.world.observe(windows, path.noise(*windows.first.shape, self.world.rssm.size.groups))
            loss, replayed, metrics = self.world.loss(windows, filtered, notes, weights)
        if self.settings.value_gradient:  # the critics' losses reach into the model, so one pass serves all
            return metrics | self._backward_behaviours(path, replayed, loss)
        metrics |= path.beside(self._backward_behaviours, path, replayed)
        path.backward(loss)
        return metrics

    def _backward_behaviours(self, path: Path, replayed: Replayed, *other_losses: Tensor) -> Metrics:
        with path.autocast():
            dream = self._imagine(replayed.steps, path.noise)
            targets, target_metrics = self.actor_critic.targets(self.world, self.bonus, dream, replayed)
            loss, metrics = self.actor_critic.loss(dream, targets, replayed)
            bonus_losses, means, bonus = self.bonus.losses(replayed) if self.bonus.factors else ({}, {}, None)
        path.backward(loss, *bonus_losses.values(), *other_losses)
        if self.actor_critic.target_entropy:
            metrics |= self.actor_critic.steer_entropy(metrics, replayed.dense_share())
        if self.ranks_windows:
            metrics["priorities"] = replayed.priorities(bonus)
        return target_metrics | metrics | means | {name: part.detach() for name, part in bonus_losses.items()}

    def _imagine(self, start: Transitions, uniform: Callable[..., Tensor]) -> Dream:
        rssm = self.world.rssm
        draws = math.prod(rssm.actions.shape) + rssm.size.draws
        noise = uniform(self.settings.horizon, len(self.policy.roles), len(start.after), draws)
        return self.actor_critic.imagine(rssm, start, noise)

    def diagnose(self) -> Diagnosis:
        if self._windows is None:
            return super().diagnose()
        with torch.random.fork_rng([self.device] * (self.device.type == "cuda")):
            windows = Steps(*(field.to(self.device) for field in self._windows))
            return diagnose(self.world, self.actor_critic, windows, self.updates)

    def explain(self, state: State, steps: Steps, evaluating: bool) -> dict[str, Tensor]:
        latent, role = torch.cat(state[:2], 1), 0 if evaluating else -1
        action = self.world.rssm.previous_action(steps.action, steps.first)
        dream = self._imagine(Transitions(latent, action, latent), torch.rand)
        next_step = Transitions(latent, dream.action[role, 1].clamp(-1, 1), dream.latent[role, 1])
        factors = {name: part[0] for name, part in self.bonus.parts(next_step).items()}
        if "image" not in self.world.decoder:
            return {"value": self.actor_critic.critic(dream.latent[:, 0]).mean[role, 0]} | factors
        drawn = self.world.decoder["image"](dream.latent[role, [0, -1], 0]).mean
        now, later = self.world.encoder.scaling("image").to_bytes(drawn)
        return {"reconstruction": now, f"imagined, {self.settings.horizon} steps on": later} | factors
