"""The part of Dreamer that acts: it filters each new row into a latent, and asks an actor."""

import torch
from torch import Tensor

from actors.envs.task import Task
from actors.networks.actions import coding_of
from actors.networks.autoencoder import Encoder
from actors.networks.dreamer import RSSM, BlockRSSM, make_actor
from actors.policies.base import Policy, State, Steps
from configs.dreamer import DENSE, DreamerSettings

LONGEST_HOLD, REWARDS_MEMORY = 30, 400  # steps


class DreamerPolicy(Policy):
    """The explorer collects and the task policy is evaluated. Without a bonus the task policy does both."""

    def __init__(self, settings: DreamerSettings, task: Task) -> None:
        super().__init__()
        self.roles = ["task"] if settings.bonus.kind == "none" else ["task", "explore"]
        self.evaluates_by_mode, self.hold = settings.eval.mode, settings.explorer.hold
        self.takes_turns = settings.explorer.take_turns and settings.explorer.game_reward > 0
        self.actions = coding_of(task.action_space)
        self.encoder = Encoder(settings.model, task)
        self.rssm = (BlockRSSM if settings.model.blocks else RSSM)(settings.model, self.encoder.outputs, self.actions)
        self.actor = make_actor(settings.model, self.actions, self.roles)

    def initial(self, count: int) -> State:
        """z, h, the steps left of a held action, the share of steps that were paid, and whose turn the episode is."""
        return *self.rssm.initial(count), torch.zeros(count), torch.zeros(count), torch.arange(count) % 2 == 0

    def act(self, state: State, steps: Steps, evaluating: bool) -> tuple[Tensor, State]:
        rssm, count, (z, h, left, paid, tasks_turn) = self.rssm, len(steps.first), state
        previous, embed = rssm.previous_action(steps.action, steps.first), self.encoder(steps)
        noise = torch.rand(1, count, rssm.size.groups)
        (z,), (h,), _ = rssm.observe((z, h), previous[None], embed[None], steps.first[None], noise)
        if evaluating:
            return self._actions(z, h, self.evaluates_by_mode)[0], (z, h, *state[2:])
        actions = self.actions.random(count)[None] if self.version == 0 else self._actions(z, h)
        action = actions[-1]
        if self.takes_turns:
            paid, tasks_turn = paid.lerp((steps.reward != 0).float(), 1 / REWARDS_MEMORY), tasks_turn ^ steps.first
            is_tasks = tasks_turn & (paid > DENSE)
            action[is_tasks] = actions[0, is_tasks]
        if self.hold:
            action, left = self._hold(action, steps, left)
        return action, (z, h, left, paid, tasks_turn)

    def _actions(self, z: Tensor, h: Tensor, by_mode: bool = False) -> Tensor:
        """Each role's."""
        policies = self.actor(torch.cat([z, h], -1).expand(len(self.roles), -1, -1))
        actions = policies.mode() if by_mode else policies.sample(torch.rand(len(z), *self.actions.shape))
        return self.actions.decode(actions)

    def _hold(self, action: Tensor, steps: Steps, left: Tensor) -> tuple[Tensor, Tensor]:
        """Now and then takes a random action, and keeps it for n steps or more with the chance 1 / n."""
        lot, length = torch.rand(2, len(left))
        goes_on = (left > 0) & ~steps.first
        begins = ~goes_on & (lot < self.hold)
        action[goes_on], action[begins] = steps.action[goes_on].type_as(action), self.actions.random(int(begins.sum()))
        return action, torch.where(begins, (1 / length).floor().clamp(max=LONGEST_HOLD), left * goes_on) - 1
