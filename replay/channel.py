"""The Channel contract: how workers' rollouts become the learner's batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from configs.settings import MAX_WORKERS
from replay.record import Rollout, RolloutStats


class Interrupted(Exception):
    """The run was asked to stop while the channel waited for its server."""


class Writer:
    """The workers' end of a channel. This one sends nothing, so each rollout travels as the worker's return value."""

    def put(self, rollout: Rollout) -> Rollout | None:
        """Sends a rollout, or returns what the worker must carry to the learner itself."""
        return rollout


class Channel(ABC):
    """The learner's end. It holds the balance between collecting and learning: the faster side waits."""

    writer = Writer()
    busy, workers = 0, 1
    interrupted: Callable[[], bool] = staticmethod(lambda: False)  # set by the run

    @abstractmethod
    def take_in(self, carried: list[Rollout]) -> list[RolloutStats]:
        """Takes in each new rollout once, whether it was sent or carried."""

    def note_pool(self, busy: int, workers: int) -> None:
        """Learns how many of the pool's workers are in a round, whenever either number may have changed."""
        self.busy, self.workers = busy, workers

    @abstractmethod
    def has_room(self) -> bool:
        """May one more worker start a round?"""

    @abstractmethod
    def ready(self) -> bool:
        """Is an update due?"""

    @abstractmethod
    def batch(self) -> Any:
        """The input of the update that is due."""

    @abstractmethod
    def metrics(self) -> dict[str, float]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What restores the contents, together with `files`."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes without any contents that are damaged. Changes no file."""

    @property
    def stored_steps(self) -> int:
        return 0

    @property
    def most_workers(self) -> int:
        return MAX_WORKERS

    def updates_left(self, steps: float) -> float:
        """The updates that the learner owes once this many more steps are collected, if it may fall behind."""
        return 0.0

    def files(self) -> list[Path]:
        """The files that the last `state_dict` relies on."""
        return []

    def feed_back(self, priorities: Callable[[], np.ndarray] | None) -> None:
        """Takes what the update returned: a way to read the last batch's priorities, which may wait for the device."""
        return

    def forget_before(self, state: dict[str, Any]) -> None:
        """Frees whatever only states older than this one need. It is called from another thread."""
        return
