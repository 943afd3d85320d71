"""Dreamer's settings. The defaults are DreamerV2's, for Atari."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import field_serializer, field_validator, model_validator

from configs.bonus import FRAME_KINDS, BonusSettings, Formula, kind_setting, lr_setting, users_classes
from configs.replay import ReplayedSettings, ReplaySettings
from configs.settings import AUTO, EvalSettings, Section, setting

BIN_WIDTH = 40 / 254  # of two-hot distributions, in symlog units
DEFAULT_SCALES = {"none": 0.0, "curiosity": 0.1, "novelty": 0.06, "product": 0.1, "plan2explore": 1e-4}
PREDICTED_KINDS = "capped_kl", "obs_novelty", *FRAME_KINDS  # These need observations, and are normalised.
PREDICTED_SCALE = 0.02  # A normalised bonus never fades, so a few steps of it must be worth less than a reward.
DEFAULT_SCALES |= dict.fromkeys(PREDICTED_KINDS, PREDICTED_SCALE)


class ModelSettings(Section):
    depth: int = setting(48, "The convolutions have multiples of this many channels", ge=1, le=256)
    deter: int = setting(600, "Units of the recurrent state h", ge=1, le=8192)
    groups: int = setting(32, "Categorical variables in the latent z", ge=1, le=256)
    classes: int = setting(32, "Classes of each variable in z", ge=2, le=256)
    units: int = setting(400, "Units in each layer of the heads, actors and critics", ge=1, le=8192)
    layers: int = setting(4, "Hidden layers of the heads, actors and critics", ge=1, le=16)
    rssm_units: int = setting(0, "Units of the RSSM's hidden layers; 0 is as many as model.deter", ge=0, le=8192)
    head_layers: int = setting(0, "Hidden layers of the heads alone; 0 is as many as model.layers", ge=0, le=16)
    prior_layers: int = setting(1, "Hidden layers of the prior", ge=1, le=16)
    mixture: int = setting(1, "Parts of the prior; with 1 its groups are independent, as in the papers", ge=1, le=64)
    blocks: int = setting(0, "Blocks of DreamerV3's GRU; 0 is DreamerV2's GRU", ge=0, le=64)
    convolutions: Literal["v2", "v3", "patches"] = setting(
        "v2", "DreamerV2's, DreamerV3's, or light ones that fit any image"
    )
    init: Literal["glorot", "lecun"] = setting("glorot", "The first weights: DreamerV2's, or DreamerV3's")
    standardise: bool = setting(False, "Centre and scale each pixel by its running statistics")
    backgrounds: int = setting(0, "With that, shrink so many directions in which a screen's levels differ", ge=0, le=12)
    outline: bool = setting(False, "Also reconstruct roughly where an image differs from the usual one")
    norm: Literal["none", "layer", "rms"] = setting("none", "Hidden layers end in ELU, or in this norm and SiLU")
    unimix: float = setting(0.0, "Share of a uniform distribution that is mixed into z's and the actor's", ge=0, lt=1)
    two_hot: bool = setting(False, "Predict rewards and values as distributions over bins, in place of their means")

    @property
    def stoch(self) -> int:
        return self.groups * self.classes

    @property
    def is_mixed(self) -> bool:
        return self.mixture > 1

    @property
    def draws(self) -> int:
        """How many uniform numbers a sample of the prior takes."""
        return self.is_mixed + self.groups

    @property
    def features(self) -> int:
        """The size of a latent state (z, h)."""
        return self.stoch + self.deter

    @property
    def hidden(self) -> list[int]:
        return [self.units] * self.layers

    @model_validator(mode="after")
    def _fit_the_blocks(self) -> Self:
        decoded = 4 * self.depth if self.convolutions == "v3" else 0
        if self.blocks and (self.deter % self.blocks or decoded % self.blocks):
            wanted = f"model.deter={self.deter}" + f" and 4 x model.depth={self.depth}" * bool(decoded)
            raise ValueError(f"model.blocks={self.blocks} must divide {wanted}")
        return self


class TrainSettings(Section):
    length: int = setting(50, "Steps in a window", ge=2, le=4096)
    horizon: int = setting(15, "Steps to imagine from each replayed state", ge=2, le=256)
    context: float = setting(0.0, "Share of a window, at its start, from which nothing is imagined", ge=0, le=0.9)
    actor_critic: Literal["v2", "v3"] = setting("v2", "v3 scales returns by their spread, and averages its slow critic")
    replay_critic: float = setting(0.3, "With v3, the weight of the critic's loss on replayed rewards", ge=0)
    value_gradient: bool = setting(False, "With v3, that loss trains the world model too")
    imitation: float = setting(0.0, "With v3, the weight of copying play that won a sparse, unexpected reward", ge=0)
    return_lambda: float = setting(0.95, "Lambda of the returns", ge=0, le=1)
    entropy: float = setting(1e-3, "Weight of the actor's entropy", ge=0)
    kl_scale: float = setting(0.1, "Weight of the KL loss", ge=0)
    kl_balance: float = setting(0.8, "Share of the KL loss that trains the prior", ge=0, le=1)
    free_nats: float = setting(0.0, "A step's KL below this is not trained", ge=0)
    image_scale: float = setting(1.0, "Weight of the image's loss, which is half its squared error", ge=0)
    reward_scale: float = setting(1.0, "Weight of the reward head's loss", ge=0)
    discount_scale: float = setting(5.0, "Weight of the discount head's loss", ge=0)
    model_lr: float = setting(2e-4, "The world model's learning rate", adjustable=True, gt=0, le=1)
    actor_lr: float = setting(4e-5, "The actors' learning rate", adjustable=True, gt=0, le=1)
    critic_lr: float = setting(1e-4, "The critics' learning rate", adjustable=True, gt=0, le=1)
    optimizer: Literal["adam", "laprop"] = setting("adam", "laprop is DreamerV3's, and warms up over 1,000 updates")
    eps: float = setting(1e-5, "The optimiser's epsilon", gt=0)
    clip: float = setting(100.0, "Largest gradient norm of a network; with laprop, of a tensor over its own norm", gt=0)
    decay: float = setting(1e-6, "Weights shrink by this share a step, whatever the rate", ge=0, lt=1)
    slow_critic_every: int = setting(100, "Updates between copies to the slow critic; with v3, its memory", ge=1)


def is_predicted(kind: str) -> bool:
    """Does a part of this bonus need observations?"""
    sees_frames = any(getattr(own, "sees_frames", False) for own in users_classes(kind))
    return sees_frames or not set(Formula(kind).names).isdisjoint(PREDICTED_KINDS)


class DreamerBonusSettings(BonusSettings):
    default_scales = DEFAULT_SCALES

    kind: str = kind_setting(DEFAULT_SCALES)
    lr: float = lr_setting(1e-5)

    @classmethod
    def default_scale(cls, kind: str) -> float:
        return PREDICTED_SCALE if is_predicted(kind) else super().default_scale(kind)


class ExplorerSettings(Section):
    """Departures from the exploration paper. The defaults are the paper's."""

    centre_bonus: bool = setting(False, "Subtract a running mean from the bonus; of a product, from its novelty")
    normalise_bonus: bool = setting(False, "Divide the bonus by its running deviation, before bonus.scale")
    normalise_advantage: bool = setting(False, "Centre the explorer's advantages, and divide by their deviation")
    entropy: float = setting(0.03, "With normalised advantages, the explorer's in place of train.entropy", ge=0)
    novelty_of_prior: bool = setting(False, "Wider novelty networks, on the prior's probabilities in place of (z, h)")
    target_entropy: float = setting(
        0.0, "The entropy's share of the largest, under sparse rewards; 0 for no target", ge=0, lt=1
    )
    hold: float = setting(0.0, "The chance at each step of taking a random action, and holding it a while", ge=0, lt=1)
    game_reward: float = setting(
        1.0, "Multiplies the game's reward for the explorer; 0 explores by the bonus alone", ge=0, le=1
    )


class DreamerEvalSettings(EvalSettings):
    mode: bool = setting(False, "Take the task policy's likeliest action, in place of sampling", adjustable=True)


class FavouringReplaySettings(ReplaySettings):
    recent: float = setting(0.0, "Share of the windows that are drawn from the newest tenth", ge=0, le=0.6)
    rewarded: float = setting(
        0.0, "Share of the windows that hold a reward, or a death if every step pays", ge=0, le=0.3
    )
    lead: int = setting(0, "Moves most of those back by up to so many steps, and hard ones by half", ge=0, le=1000)
    hard: float = setting(
        0.0, "Share that is drawn by the model's error x the bonus; the shares above are of the rest", ge=0, le=0.5
    )


class DreamerSettings(ReplayedSettings):
    gamma: float = setting(0.999, "The discount; auto is 0.98 on Atari, and 0.99 elsewhere", gt=0, le=1)
    init_from: str = setting("", "A run whose world model this one starts with; {seed} and {game} are filled in")
    init_replay: bool = setting(False, "Start with that run's replay too")
    eval: DreamerEvalSettings = DreamerEvalSettings()
    replay: FavouringReplaySettings = FavouringReplaySettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    bonus: DreamerBonusSettings = DreamerBonusSettings()
    explorer: ExplorerSettings = ExplorerSettings()

    @property
    def window(self) -> int:
        return self.train.length

    @property
    def hard_windows(self) -> int:
        return min(math.ceil(self.replay.hard * self.batch), self.batch - 1)

    @field_validator("gamma", mode="wrap")
    @classmethod
    def _read_auto_gamma(cls, value: Any, validate: Callable[[Any], float]) -> float:
        return AUTO if value == "auto" else validate(value)

    @field_serializer("gamma")
    def _write_auto_gamma(self, gamma: float) -> float | str:
        return "auto" if gamma == AUTO else gamma

    def with_gamma_chosen(self, repeat: int) -> Self:
        """A step that repeats its action for several frames looks further ahead, and is discounted more."""
        return self.model_copy(update={"gamma": 0.98 if repeat > 1 else 0.99}) if self.gamma == AUTO else self

    @model_validator(mode="after")
    def _have_what_is_needed(self) -> Self:
        if self.train.imitation and self.train.actor_critic != "v3":
            raise ValueError("train.imitation needs train.actor_critic=v3")
        if self.explorer.game_reward != 1 and self.bonus.kind == "none":
            raise ValueError("explorer.game_reward needs an explorer. Set bonus.kind too, or drop it")
        if self.init_replay and not self.init_from:
            raise ValueError("init_replay needs a run to take the replay from. Set init_from too")
        return self

    def bins(self, reward: str) -> int | None:
        """Of a two-hot head: DreamerV3's 255, or only as many as the returns of bounded rewards can reach."""
        if not self.model.two_hot:
            return None
        is_normalised = self.explorer.normalise_bonus or is_predicted(self.bonus.kind)
        unbounded_bonus = self.bonus.kind != "none" and not is_normalised
        if reward == "raw" or self.gamma == 1 or unbounded_bonus:
            return 255
        largest_return = 2 * (1 + self.bonus.scale) / (1 - self.gamma)  # with room to spare
        return min(255, 2 * math.ceil(math.log1p(largest_return) / BIN_WIDTH) + 1)
