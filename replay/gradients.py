"""A3C's channel: a short queue of gradients, which workers carry through Ray's object store."""

from collections import deque
from statistics import fmean
from typing import Any, NamedTuple

from configs.a3c import A3CTrainSettings
from replay.channel import Channel
from replay.record import Rollout, RolloutStats

GROUPS = 8  # with `train.merge`, the updates in which every worker is heard once


class Gradients(NamedTuple):
    """What one update applies."""

    members: list[Any]
    staleness: float  # how many updates old their weights are, on average


class GradientQueue(Channel):
    """Every gradient is applied once or counted as dropped. When the learner is behind, the workers wait."""

    def __init__(self, settings: A3CTrainSettings) -> None:
        self.settings = settings
        self.updates = self.dropped = 0
        self._queue: deque[Rollout] = deque()
        self._newest: dict[int, int] = {}  # each worker's last rollout
        self._staleness: list[int] = []

    @property
    def _group(self) -> int:
        """The gradients of one update. It shrinks with the busy workers, so that none is waited for in vain."""
        under_way = min(self.workers, self.busy + len(self._queue))
        return max(1, under_way // GROUPS) if self.settings.merge else 1

    def take_in(self, carried: list[Rollout]) -> list[RolloutStats]:
        stats = []
        for rollout in carried:
            if rollout.number > self._newest.get(rollout.worker, -1):
                self._newest[rollout.worker] = rollout.number
                self._queue.append(rollout)
                stats.append(rollout.stats)
        return stats

    def has_room(self) -> bool:
        """A worker waits for its gradient's update, unless that must itself wait for others. There is no barrier."""
        return self.busy + len(self._queue) < self.workers + self._group - 1

    def ready(self) -> bool:
        oldest = self.updates - self.settings.staleness_limit(self.workers)
        fresh = deque(rollout for rollout in self._queue if rollout.stats.version >= oldest)
        self._queue, self.dropped = fresh, self.dropped + len(self._queue) - len(fresh)
        return len(self._queue) >= self._group

    def batch(self) -> Gradients:
        rollouts = [self._queue.popleft() for _ in range(self._group)]
        ages = [self.updates - rollout.stats.version for rollout in rollouts]
        self._staleness += ages
        self.updates += 1
        return Gradients([rollout.payload for rollout in rollouts], fmean(ages))

    def metrics(self) -> dict[str, float]:
        seen, self._staleness = self._staleness, []
        staleness = {"gradients/staleness": fmean(seen), "gradients/staleness_max": max(seen)} if seen else {}
        return staleness | {"gradients/dropped": self.dropped}

    def state_dict(self) -> dict[str, Any]:
        return {"applied": self.updates, "dropped": self.dropped + len(self._queue)}  # a resume loses those that wait

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates, self.dropped = state["applied"], state["dropped"]
