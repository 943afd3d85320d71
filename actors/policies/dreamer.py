"""The part of Dreamer that acts: it filters each new row into a latent, and asks an actor."""

import torch
from torch import Tensor

from actors.envs.task import Task
from actors.networks.actions import coding_of
from actors.networks.autoencoder import Encoder
from actors.networks.dreamer import RSSM, BlockRSSM, make_actor
from actors.policies.base import Policy, State, Steps
from configs.dreamer import DreamerSettings

LONGEST_HOLD = 30  # steps


class DreamerPolicy(Policy):
    """The explorer collects and the task policy is evaluated. Without a bonus the task policy does both."""

    def __init__(self, settings: DreamerSettings, task: Task) -> None:
        super().__init__()
        self.roles = ["task"] if settings.bonus.kind == "none" else ["task", "explore"]
        self.evaluates_by_mode, self.hold = settings.eval.mode, settings.explorer.hold
        self.actions = coding_of(task.action_space)
        self.encoder = Encoder(settings.model, task)
        self.rssm = (BlockRSSM if settings.model.blocks else RSSM)(settings.model, self.encoder.outputs, self.actions)
        self.actor = make_actor(settings.model, self.actions, self.roles)

    def initial(self, count: int) -> State:
        """z and h, and with explorer.hold the steps for which a random action is still to be held."""
        return *self.rssm.initial(count), *[torch.zeros(count, 1)] * bool(self.hold)

    def act(self, state: State, steps: Steps, evaluating: bool) -> tuple[Tensor, State]:
        rssm, count = self.rssm, len(steps.first)
        previous, embed = rssm.previous_action(steps.action, steps.first), self.encoder(steps)
        noise = torch.rand(1, count, rssm.size.groups)
        (z,), (h,), _ = rssm.observe(state[:2], previous[None], embed[None], steps.first[None], noise)
        is_prefill = self.version == 0 and not evaluating
        action = self.actions.random(count) if is_prefill else self._choose(torch.cat([z, h], -1), evaluating)
        if evaluating or not self.hold:
            return action, (z, h, *state[2:])
        action, left = self._hold(action, steps, state[2][:, 0])
        return action, (z, h, left[:, None])

    def _choose(self, latent: Tensor, evaluating: bool) -> Tensor:
        policies = self.actor(latent.expand(len(self.roles), -1, -1))
        by_mode = evaluating and self.evaluates_by_mode
        actions = policies.mode() if by_mode else policies.sample(torch.rand(len(latent), *self.actions.shape))
        return self.actions.decode(actions[0 if evaluating else -1])

    def _hold(self, action: Tensor, steps: Steps, left: Tensor) -> tuple[Tensor, Tensor]:
        """Now and then takes a random action, and keeps it for n steps or more with the chance 1 / n."""
        lot, length = torch.rand(2, len(left))
        goes_on = (left > 0) & ~steps.first
        begins = ~goes_on & (lot < self.hold)
        action[goes_on], action[begins] = steps.action[goes_on].type_as(action), self.actions.random(int(begins.sum()))
        return action, torch.where(begins, (1 / length).floor().clamp(max=LONGEST_HOLD), left * goes_on) - 1
