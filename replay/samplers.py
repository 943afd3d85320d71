"""Samplers choose the windows of the next batch. A window is known by its last row."""

from typing import Any

import numpy as np

from replay.index import Index


class Sampler:
    """Every whole window is equally likely. A window may span the end of an episode."""

    def __init__(self, batch: int, length: int) -> None:
        self.batch, self.length = batch, length

    def draw(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        """A batch of whole windows. The index must hold at least one."""
        ends = np.empty(0, np.int64)
        while len(ends) < self.batch:
            candidates = self._propose(index, rng)
            whole = index.is_whole(candidates, self.length)
            if not whole.all():
                self._rule_out(candidates[~whole])
            ends = np.concatenate([ends, candidates[whole]])
        return ends[: self.batch]

    def weights(self, ends: np.ndarray) -> np.ndarray:
        """What each window's loss counts for."""
        return np.ones(len(ends), np.float32)

    def add(self, rows: range) -> None:
        """Learns of new rows."""

    def feed_back(self, ends: np.ndarray, priorities: np.ndarray, index: Index) -> None:
        """Learns what a batch was worth."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Has no state."""

    def _propose(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(index.rows.start, index.rows.stop, 2 * self.batch)

    def _rule_out(self, ends: np.ndarray) -> None:
        """Learns of windows that will never be whole."""
