"""Holds the replay ratio in both directions."""

from dataclasses import dataclass


@dataclass
class RateLimiter:
    prefill: int
    steps_per_update: float
    steps: int = 0
    updates: int = 0

    @property
    def backlog(self) -> float:
        """Collected steps that no update has paid for yet."""
        return self.steps - self.prefill - self.updates * self.steps_per_update

    def may_update(self) -> bool:
        return self.backlog >= self.steps_per_update

    def may_collect(self, in_flight: int, pool_steps: int) -> bool:
        """The slack is two rounds of the whole pool: one being played while the learner uses up the other."""
        return self.backlog + in_flight < self.steps_per_update + 2 * pool_steps
