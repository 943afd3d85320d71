"""A3C's channel: a short queue of gradients, which workers carry through Ray's object store."""

from collections import deque
from typing import Any

from configs.a3c import STALENESS_PER_WORKER
from replay.channel import Channel
from replay.record import Rollout, RolloutStats


class GradientQueue(Channel):
    """Every gradient is applied once or counted as dropped. The queue never holds more than one for each worker."""

    def __init__(self, max_staleness: int) -> None:
        self.max_staleness = max_staleness
        self.applied = self.dropped = 0
        self._queue: deque[Rollout] = deque()
        self._newest: dict[int, int] = {}  # each worker's last rollout
        self._workers = 1
        self._staleness: list[int] = []

    def take_in(self, carried: list[Rollout]) -> list[RolloutStats]:
        stats = []
        for rollout in carried:
            if rollout.number > self._newest.get(rollout.worker, -1):
                self._newest[rollout.worker] = rollout.number
                self._queue.append(rollout)
                stats.append(rollout.stats)
        return stats

    def has_room(self, busy: int, workers: int) -> bool:
        """Each update lets one more worker go, with the newest weights, so there is no barrier."""
        self._workers = workers
        return busy + len(self._queue) < workers

    def ready(self) -> bool:
        cap = self.max_staleness or STALENESS_PER_WORKER * self._workers
        while self._queue and self.applied - self._queue[0].stats.version > cap:
            self._queue.popleft()
            self.dropped += 1
        return bool(self._queue)

    def batch(self) -> Any:
        rollout = self._queue.popleft()
        self._staleness.append(self.applied - rollout.stats.version)
        self.applied += 1
        return rollout.payload

    def metrics(self) -> dict[str, float]:
        seen, self._staleness = self._staleness, []
        staleness = {"gradients/staleness": sum(seen) / len(seen), "gradients/staleness_max": max(seen)} if seen else {}
        return staleness | {"gradients/dropped": self.dropped}

    def state_dict(self) -> dict[str, Any]:
        return {"applied": self.applied, "dropped": self.dropped + len(self._queue)}  # a resume loses those that wait

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.applied, self.dropped = state["applied"], state["dropped"]
