"""Composes latent bonuses: every `bonus.kind` of Dreamer is a scaled product of some factors."""

import torch
from torch import Tensor, nn

from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.curiosity import Curiosity
from learner.bonuses.disagreement import Disagreement
from learner.bonuses.latent import LatentBonus, Transitions
from learner.bonuses.loading import make_bonus
from learner.bonuses.novelty import Novelty

KINDS: dict[str, list[type[LatentBonus]]] = {
    "none": [],
    "curiosity": [Curiosity],
    "novelty": [Novelty],
    "product": [Curiosity, Novelty],
    "plan2explore": [Disagreement],
}


class Product(nn.Module):
    def __init__(self, settings: DreamerSettings, actions: int) -> None:
        super().__init__()
        self.scale = settings.bonus.scale
        if settings.bonus.kind in KINDS:
            factors = [kind(settings.model, actions) for kind in KINDS[settings.bonus.kind]]
        else:
            factors = [make_bonus(settings.bonus.kind, LatentBonus, settings.bonus, settings.model, actions)]
        self.factors = {type(factor).__name__.lower(): factor for factor in factors}
        self.networks = nn.ModuleDict(self.factors)

    def reward(self, steps: Transitions) -> tuple[Tensor, Metrics]:
        factors = {name: factor.reward(steps).float() for name, factor in self.factors.items()}
        reward = self.scale * torch.stack(list(factors.values())).prod(0)
        return reward, {f"bonus/{name}": value.mean() for name, value in (factors | {"reward": reward}).items()}

    def losses(self, steps: Transitions, kl: Tensor) -> Metrics:
        return {f"bonus/{name}_loss": factor.loss(steps, kl).float().mean() for name, factor in self.factors.items()}
