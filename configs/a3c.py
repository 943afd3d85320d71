"""A3C's settings. `chunk` is the length of a rollout."""

from typing import Literal, Self

from pydantic import model_validator

from configs.settings import Section, Settings, setting

STALENESS_PER_WORKER = 4  # with equal workers, a gradient is one update old for each of the others


class A3CModelSettings(Section):
    attention: Literal["none", "value", "both"] = setting(
        "none", "The maps that gate the policy's: none, value, or both value and variance"
    )
    local: bool = setting(
        False, "A map's cells see their surroundings; if false, all share a term from the whole image"
    )
    variance: bool = setting(False, "Predict the return's variance, and train the value by its likelihood")
    variance_floor: float = setting(0.1, "Added to the predicted variance, so that it cannot collapse", ge=1e-6)
    variance_start: float = setting(1.0, "The predicted variance at first, before the floor is added", gt=0)
    depth: int = setting(16, "Channels of the first convolution", ge=1, le=256)
    units: int = setting(256, "Units of the LSTM", ge=2, le=4096)

    @model_validator(mode="after")
    def _have_both_maps(self) -> Self:
        if self.attention == "both" and not self.variance:
            raise ValueError("model.attention=both needs the variance map. Set model.variance=true")
        return self


class A3CTrainSettings(Section):
    optimizer: Literal["rmsprop", "adam"] = setting("rmsprop", "The paper's shared RMSprop, or Adam with amsgrad")
    lr: float = setting(7e-4, "The learning rate", adjustable=True, gt=0, le=1)
    entropy: float = setting(0.01, "Weight of the policy's entropy", ge=0)
    value_scale: float = setting(0.25, "Weight of the value's squared error", ge=0)
    gate_cost: float = setting(0.0, "With local attention: the weight of the gate's mean square, which shuts it", ge=0)
    beta: float = setting(0.0, "With model.variance: weight the likelihood by the variance to this power", ge=0, le=1)
    weight_policy: bool = setting(False, "With model.variance: weight the policy's gradient as the value's is")
    clip: float = setting(40.0, "Largest gradient norm, for each environment of a worker", gt=0)
    damp_stale: bool = setting(False, "The older a gradient's weights, the lower its rate and Adam's momentum")
    merge: bool = setting(False, "An update adds up the gradients of an eighth of the workers, so as to serve more")
    max_staleness: int = setting(
        0, "Drop a gradient whose weights are more updates old; 0 is 4 for each worker", adjustable=True, ge=0
    )

    def staleness_limit(self, workers: int) -> int:
        return self.max_staleness or STALENESS_PER_WORKER * max(1, workers)


class A3CSettings(Settings):
    gamma: float = setting(0.99, "The discount", gt=0, le=1)
    model: A3CModelSettings = A3CModelSettings()
    train: A3CTrainSettings = A3CTrainSettings()

    @property
    def publish_interval(self) -> int:
        """Well within the limit on staleness: past it every gradient is dropped, and new weights would never come."""
        return max(1, min(self.publish_every, self.train.staleness_limit(self.workers) // 2))
