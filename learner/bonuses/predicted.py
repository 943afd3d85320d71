"""A bonus that needs observations is worked out on replayed steps, and imagination uses a head that predicts it."""

from typing import Any

import torch
from torch import Tensor, nn

from actors.networks.dreamer import head_network
from configs.dreamer import DreamerSettings
from configs.errors import BadInput
from learner.base import Metrics
from learner.bonuses.frame import FrameModel
from learner.bonuses.latent import LatentBonus, Transitions
from learner.bonuses.loading import label
from learner.bonuses.real import RealBonus
from learner.dreamer.world_model import Replayed
from replay.notes import READ


class PredictedBonus(nn.Module):
    def __init__(self, settings: DreamerSettings, factors: dict[str, Any]) -> None:
        super().__init__()
        if settings.explorer.centre_bonus or settings.explorer.normalise_bonus:
            raise BadInput(
                f"bonus.kind={settings.bonus.kind} is always centred and normalised. "
                "Drop explorer.centre_bonus and explorer.normalise_bonus."
            )
        self.scale, self.formula, self.factors = settings.bonus.scale, settings.bonus.formula, factors
        trained = {label(factor): factor for factor in factors.values() if not isinstance(factor, FrameModel)}
        self.networks = nn.ModuleDict(trained | {"prediction": head_network(settings.model)})

    def before_update(self, updates: int) -> None:
        for factor in self.factors.values():
            if isinstance(factor, RealBonus):
                factor.before_update(updates)

    def parts(self, steps: Transitions) -> dict[str, Tensor]:
        return {"bonus": self.networks["prediction"](steps.after)}

    def reward(self, steps: Transitions) -> tuple[Tensor, Metrics]:
        reward = self.scale * self.networks["prediction"](steps.after)
        return reward, {"bonus/reward": reward.mean()}

    def losses(self, replayed: Replayed) -> tuple[Metrics, Metrics, Tensor]:
        """The losses, the mean of each factor, and each step's normalised bonus."""
        values, losses, noted = {}, {}, iter(replayed.notes[:, READ].unbind(1))
        for name, factor in self.factors.items():
            if isinstance(factor, FrameModel):  # it saw the step when it was new
                values[name] = next(noted)
            elif isinstance(factor, LatentBonus):
                with torch.no_grad():
                    values[name] = factor.reward(replayed.steps).float()
                losses[label(factor)] = factor.loss(replayed.steps, replayed.kl).float()
            else:
                values[name], loss = factor(replayed)
                if loss is not None:
                    losses[label(factor)] = loss
        bonus = normalised(self.formula(values), replayed.weight)
        losses["prediction"] = (self.networks["prediction"](replayed.steps.after) - bonus).square()
        means = {f"bonus/{label(self.factors[name])}": value.mean() for name, value in values.items()}
        return {f"bonus/{name}_loss": loss.mean() for name, loss in losses.items()}, means, bonus


def normalised(bonus: Tensor, weight: Tensor) -> Tensor:
    """The root tames a heavy tail. Centred, a bonus pays nothing for merely staying alive."""
    root = bonus.sign() * (bonus.abs() / ((weight * bonus.abs()).sum() + 1e-20)).sqrt()
    return root - (weight * root).sum()
