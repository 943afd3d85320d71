"""Rainbow's settings. The defaults are Dopamine's."""

from configs.bonus import BonusSettings, kind_setting, lr_setting
from configs.replay import ReplayedSettings
from configs.settings import Section, setting

DEFAULT_SCALES = {"none": 0.0, "cts": 0.05, "pixelcnn": 0.5, "rnd": 0.02, "icm": 0.01, "e3b": 0.01}


class RainbowModelSettings(Section):
    stack: int = setting(4, "Frames in a state", ge=1, le=16)
    depth: int = setting(32, "Channels of the first convolution; the other two have twice as many", ge=1, le=256)
    units: int = setting(512, "Units of the hidden dense layer", ge=1, le=8192)
    atoms: int = setting(51, "Atoms of the return's distribution", ge=2, le=501)
    max_value: float = setting(10.0, "The atoms span this far to each side of 0", gt=0)
    noisy: bool = setting(False, "NoisyNets: both dense layers learn their own noise")
    duelling: bool = setting(False, "Add a term that all actions share to their logits")
    standardise: bool = setting(False, "Centre and scale each pixel of a screen by its running statistics")


class RainbowTrainSettings(Section):
    steps: int = setting(3, "Steps of reward before bootstrapping", ge=1, le=64)
    lr: float = setting(6.25e-5, "The learning rate", adjustable=True, gt=0, le=1)
    target_every: int = setting(2000, "Updates between copies to the target network", ge=1)


class EpsilonSettings(Section):
    final: float = setting(0.01, "The chance of a random action, once it has fallen", ge=0, le=1)
    decay_steps: int = setting(250_000, "Steps after the prefill over which it falls from 1", ge=0)
    eval: float = setting(0.001, "The chance in evaluation", adjustable=True, ge=0, le=1)


class RainbowBonusSettings(BonusSettings):
    default_scales = DEFAULT_SCALES

    kind: str = kind_setting(DEFAULT_SCALES)
    lr: float = lr_setting(1e-4)


class RainbowSettings(ReplayedSettings):
    gamma: float = setting(0.99, "The discount", gt=0, le=1)
    model: RainbowModelSettings = RainbowModelSettings()
    train: RainbowTrainSettings = RainbowTrainSettings()
    epsilon: EpsilonSettings = EpsilonSettings()
    bonus: RainbowBonusSettings = RainbowBonusSettings()

    @property
    def window(self) -> int:
        return self.model.stack + self.train.steps
