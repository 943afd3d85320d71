"""Makes the explorer's bonus from `bonus.kind`."""

from typing import NamedTuple

from actors.envs.task import Task
from actors.policies.dreamer import DreamerPolicy
from configs.dreamer import DreamerSettings
from learner.bonuses.checking import check_latent_bonus
from learner.bonuses.dreamed import DreamedBonus
from learner.bonuses.latent import LatentBonus
from learner.bonuses.loading import KINDS, make_bonuses
from learner.bonuses.observer import Observer, frame_contracts
from learner.bonuses.predicted import PredictedBonus
from learner.bonuses.real import RealBonus
from learner.fast.device import Hardware

Bonus = DreamedBonus | PredictedBonus


class Exploration(NamedTuple):
    bonus: Bonus
    observer: Observer
    repeatable: bool  # a trial update can be undone


def make_exploration(settings: DreamerSettings, task: Task, policy: DreamerPolicy, hardware: Hardware) -> Exploration:
    size, prior = settings.model, policy.rssm.prior if settings.explorer.novelty_of_prior else None
    contracts = {LatentBonus: (size, task.actions), RealBonus: (size, task), **frame_contracts(settings, task)}
    factors = make_bonuses(settings.bonus, contracts, novelty={"prior": prior})
    latent = {name: factor for name, factor in factors.items() if isinstance(factor, LatentBonus)}
    repeatable = [check_latent_bonus(factor, hardware) for name, factor in latent.items() if name not in KINDS]
    bonus = DreamedBonus(settings, latent) if latent == factors else PredictedBonus(settings, factors)
    pixels = policy.encoder.scaling("image") if task.has_image else None
    return Exploration(bonus, Observer(factors, pixels, hardware.captures), all(repeatable))
