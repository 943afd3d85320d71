"""The weights that workers play with."""

from collections.abc import Callable

import numpy as np

from actors.policies.base import Weights
from learner.base import Learner
from learner.fast.device import read_later

WORKERS_PER_UPDATE = 4  # so an A3C gradient is an eighth staler, on average


class Broadcast:
    """A copy is read a few updates after it was begun, so that a GPU has work queued while the host sends it."""

    def __init__(self, learner: Learner, every: int) -> None:
        self.learner, self.every, self.delay = learner, every, min(4, every // 25)
        self._weights: Weights | None = None
        self._coming: tuple[int, Callable[[], np.ndarray]] | None = None

    def after_update(self) -> None:
        if self.delay:  # otherwise a copy waits until a worker asks, and is the fresher for it
            self.newest()

    def newest(self, workers: int = 0) -> Weights:
        """What many workers send is many updates old anyway, so fewer copies will do for them."""
        policy, updates = self.learner.policy, self.learner.updates
        if self._weights is None:
            self._weights = policy.export(updates)
        if self._coming is None and updates >= self._weights.version + max(self.every, workers // WORKERS_PER_UPDATE):
            self._coming = updates, read_later(policy.flat())
        if self._coming and updates >= self._coming[0] + self.delay:
            (version, read), self._coming = self._coming, None
            self._weights = Weights(version, read())
        return self._weights
