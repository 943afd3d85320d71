"""Shows each new frame once, and in order, to the bonuses that see frames."""

from collections.abc import Mapping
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
from replay.streams import Memory


def frame_contracts(settings: Any, task: Task) -> dict[type, tuple[Any, Task]]:
    """The arguments with which each contract's classes are made."""
    return dict.fromkeys((FrameBonus, EpisodicBonus), (settings.bonus, task))


class Observer(nn.ModuleList):
    """Of the given bonuses, it holds those that see frames."""

    def __init__(self, bonuses: Mapping[str, Any], pixels: Any) -> None:
        super().__init__()
        self.models = {name: bonus for name, bonus in bonuses.items() if isinstance(bonus, FrameModel)}
        self.extend(self.models.values())
        self._ranged = [pixels] * isinstance(pixels, RangedPixels)  # in a list, since it is the policy's
        for name in self.models.keys() - KINDS:
            check_frame_bonus(self.models[name])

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
                bonus, memory[name] = _follow_episodes(model, memory.get(name), frames)
                for batch in _batches(model, frames):
                    model.learn(batch)
            else:
                assert isinstance(model, FrameBonus)
                bonus = torch.cat([model.observe(batch).detach().cpu() for batch in _batches(model, frames)])
            bonuses[name] = bonus.float().cpu().view(frames.first.shape).numpy()
            if not np.isfinite(bonuses[name]).all():
                raise FloatingPointError(f"the bonus {name} gave a reward that is not finite")
        return bonuses


def _batches(model: FrameModel, frames: Frames) -> list[Frames]:
    fields = (field.flatten(0, 1).split(model.settings.batch or model.batch) for field in frames)
    return [Frames(*batch) for batch in zip(*fields, strict=True)]


@torch.no_grad()
def _follow_episodes(model: EpisodicBonus, state: Tensor | None, frames: Frames) -> tuple[Tensor, Tensor]:
    """The bonuses of frames [time, environment], and each environment's state after them."""
    initial, bonuses = model.initial().to(frames.first.device), []
    state = initial.expand(frames.first.shape[1], *initial.shape) if state is None else state
    for now in map(Frames._make, zip(*frames, strict=True)):
        bonus, state = model.step(torch.where(now.first.view(-1, *[1] * initial.ndim), initial, state), now)
        bonuses.append(bonus)
    return torch.stack(bonuses), state
