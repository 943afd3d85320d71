"""The explorer's bonus as the paper has it: worked out on imagined steps, from their latents alone."""

from torch import Tensor, nn

from configs.dreamer import DreamerSettings
from learner.base import Metrics
from learner.bonuses.latent import LatentBonus, Transitions
from learner.bonuses.loading import label
from learner.dreamer.world_model import Replayed
from learner.running import Centre, Rescale


class DreamedBonus(nn.Module):
    def __init__(self, settings: DreamerSettings, factors: dict[str, LatentBonus]) -> None:
        super().__init__()
        self.scale, self.formula, self.factors = settings.bonus.scale, settings.bonus.formula, factors
        self.networks = nn.ModuleDict({label(factor): factor for factor in factors.values()})
        self.centre = Centre() if settings.explorer.centre_bonus else nn.Identity()
        self.rescale = Rescale() if settings.explorer.normalise_bonus else nn.Identity()

    def before_update(self, updates: int) -> None:
        """Has nothing to prepare."""

    def parts(self, steps: Transitions) -> dict[str, Tensor]:
        """The unscaled bonuses [N], by their labels."""
        return {label(factor): factor.reward(steps).float() for factor in self.factors.values()}

    def reward(self, steps: Transitions) -> tuple[Tensor, Metrics]:
        parts = self.parts(steps)
        reward = self.scale * self.rescale(self._centred(dict(zip(self.factors, parts.values(), strict=True))))
        return reward, {f"bonus/{name}": value.mean() for name, value in (parts | {"reward": reward}).items()}

    def losses(self, replayed: Replayed) -> tuple[Metrics, Metrics, None]:
        """The losses. It has neither metrics nor a bonus for the replayed steps."""
        losses = {label(factor): factor.loss(replayed.steps, replayed.kl) for factor in self.factors.values()}
        return {f"bonus/{name}_loss": loss.float().mean() for name, loss in losses.items()}, {}, None

    def _centred(self, values: dict[str, Tensor]) -> Tensor:
        """Centring a product's last factor makes a surprise that is no longer new repel the explorer."""
        if len(self.formula.terms) > 1:
            return self.centre(self.formula(values))
        last = self.formula.names[-1]
        return self.formula(values | {last: self.centre(values[last])})
