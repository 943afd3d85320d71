"""How Rainbow acts: epsilon-greedy on a stack of observations."""

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from actors.envs.task import Task
from actors.networks.rainbow import QNetwork
from actors.networks.scaling import Inputs
from actors.policies.base import Policy, State, Steps
from configs.errors import BadInput
from configs.rainbow import RainbowSettings


def masked(x: Tensor, keep: Tensor) -> Tensor:
    """`keep` has the leading axes of `x`."""
    return x * keep.view(*keep.shape, *[1] * (x.ndim - keep.ndim))


class RainbowPolicy(Policy):
    """Its memory is the observations before the newest, which are zero before an episode's first."""

    def __init__(self, settings: RainbowSettings, task: Task) -> None:
        super().__init__()
        if not isinstance(task.action_space, Discrete):
            raise BadInput(f"Rainbow plays only Discrete actions, and {settings.game} has others. Use Dreamer or A3C.")
        self.settings, self.actions, self.inputs = settings, task.actions, Inputs(task, settings.model.standardise)
        self.network = QNetwork(settings, task, self.inputs)

    def initial(self, count: int) -> State:
        stacks = count, self.settings.model.stack - 1
        return torch.zeros(*stacks, *self.inputs.image_shape, dtype=torch.uint8), torch.zeros(
            *stacks, self.inputs.vector_size
        )

    def epsilon(self, evaluating: bool) -> float:
        schedule = self.settings.epsilon
        if evaluating:
            return schedule.eval
        steps = self.version * self.settings.replay.steps_per_update  # since the prefill, whatever the pool's size
        return schedule.final + (1 - schedule.final) * max(0, 1 - steps / max(1, schedule.decay_steps))

    def act(self, state: State, steps: Steps, evaluating: bool) -> tuple[Tensor, State]:
        if self.training == evaluating:
            self.train(not evaluating)
        pairs = zip(state, self.inputs(steps.image, steps.vector), strict=True)
        stacks = [torch.cat([masked(past, ~steps.first), newest[:, None]], 1) for past, newest in pairs]
        action, epsilon = torch.randint(self.actions, steps.first.shape), self.epsilon(evaluating)
        if epsilon < 1:
            greedy = self.network.greedy(self.network(*(stack.transpose(0, 1) for stack in stacks)))
            action = torch.where(torch.rand(len(action)) < epsilon, action, greedy)
        return action, tuple(stack[:, 1:] for stack in stacks)
