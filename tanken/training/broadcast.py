"""The weights that workers play with."""

from collections.abc import Callable

import numpy as np

from actors.policies.base import Weights
from learner.base import Learner
from learner.fast.device import read_later


class Broadcast:
    """A copy is read a few updates after it was begun, so that a GPU has work queued while the host sends it."""

    def __init__(self, learner: Learner, every: int) -> None:
        self.learner, self.every = learner, every
        self._weights: Weights | None = None
        self._coming: tuple[int, Callable[[], np.ndarray]] | None = None

    @property
    def delay(self) -> int:
        return min(4, self.every // 25)

    def after_update(self) -> None:
        if self.delay:  # otherwise a copy waits until a worker asks, and is the fresher for it
            self.newest()

    def newest(self) -> Weights:
        policy, updates = self.learner.policy, self.learner.updates
        if self._weights is None:
            self._weights = policy.export(updates)
        if self._coming is None and updates >= self._weights.version + self.every:
            self._coming = updates, read_later(policy.flat())
        if self._coming and updates >= self._coming[0] + self.delay:
            (version, read), self._coming = self._coming, None
            self._weights = Weights(version, read())
        return self._weights
