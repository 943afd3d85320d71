"""Shows each new frame once, and in order, to the bonuses that see frames."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.scaling import RangedPixels
from actors.policies.base import Steps
from learner.bonuses.checking import check_frame_bonus
from learner.bonuses.frame import EpisodicBonus, FrameBonus, FrameModel, Frames
from learner.bonuses.loading import KINDS
from learner.fast.passes import CapturedPass, Pass
from replay.streams import Memory


def frame_contracts(settings: Any, task: Task) -> dict[type, tuple[Any, Task]]:
    """The arguments with which each contract's classes are made."""
    return dict.fromkeys((FrameBonus, EpisodicBonus), (settings.bonus, task))


class Observer(nn.ModuleList):
    """Of the given bonuses, it holds those that see frames."""

    def __init__(self, bonuses: Mapping[str, Any], pixels: Any, captures: bool = False) -> None:
        super().__init__()
        self.models = {name: bonus for name, bonus in bonuses.items() if isinstance(bonus, FrameModel)}
        self.extend(self.models.values())
        self._ranged = [pixels] * isinstance(pixels, RangedPixels)  # in a list, since it is the policy's
        for name in self.models.keys() - KINDS:
            check_frame_bonus(self.models[name])
        self._passes = {
            name: CapturedPass(one_pass(model), model) if captures and model.capturable else one_pass(model)
            for name, model in self.models.items()
        }

    def forward(self, rows: np.ndarray, memory: Memory, device: torch.device) -> dict[str, np.ndarray]:
        """Each model's bonus [chunk, environment] for all but the first of a worker's rows."""
        steps = Steps(*(field.to(device) for field in Steps.of(rows)))
        images, action = steps.image, steps.action if steps.action.is_floating_point() else steps.action.long()
        for pixels in self._ranged:
            pixels.find_level(images.float())
            images = pixels.as_bytes(images)
        before = torch.where(steps.first[1:, :, None, None, None], images[1:], images[:-1])
        frames, bonuses = Frames(before, action[1:], images[1:], steps.first[1:]), {}
        for name, model in self.models.items():
            if isinstance(model, EpisodicBonus):
                initial = torch.stack([model.initial().to(device)] * rows.shape[1])
                bonus, memory[name] = self._passes[name](*frames, initial, memory.get(name, initial))
            else:
                (bonus,) = self._passes[name](*frames)
            bonuses[name] = bonus.float().cpu().numpy()
            if not np.isfinite(bonuses[name]).all():
                raise FloatingPointError(f"the bonus {name} gave a reward that is not finite")
        return bonuses


def one_pass(model: FrameModel) -> Pass:
    """What a model does with a rollout, as a function of tensors [time, environment]."""
    return partial(_follow_episodes if isinstance(model, EpisodicBonus) else _observe, model)


def _batches(model: FrameModel, fields: Sequence[Tensor]) -> list[Frames]:
    batches = (field.flatten(0, 1).split(model.settings.batch or model.batch) for field in fields)
    return [Frames(*batch) for batch in zip(*batches, strict=True)]


def _observe(model: Any, *fields: Tensor) -> tuple[Tensor, ...]:
    bonuses = torch.cat([model.observe(batch).detach() for batch in _batches(model, fields)])
    return (bonuses.view(len(fields[0]), -1),)


def _follow_episodes(model: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
    """The bonuses, and each environment's state after them."""
    (*fields, initial, state), bonuses = tensors, []
    with torch.no_grad():
        for now in map(Frames._make, zip(*fields, strict=True)):
            bonus, state = model.step(torch.where(now.first.view(-1, *[1] * (state.ndim - 1)), initial, state), now)
            bonuses.append(bonus)
    for batch in _batches(model, fields):
        model.learn(batch)
    return torch.stack(bonuses), state
