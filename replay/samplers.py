"""Samplers choose the windows of the next batch."""

import numpy as np

from replay.index import Index


class UniformSampler:
    """Every whole window is equally likely. A window may span the end of an episode."""

    def __init__(self, batch: int, length: int) -> None:
        self.batch, self.length = batch, length

    def draw(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        """The last rows of a batch of whole windows. The index must hold at least one."""
        ends = np.empty(0, np.int64)
        while len(ends) < self.batch:
            candidates = rng.integers(index.rows.start, index.rows.stop, 2 * self.batch)
            ends = np.concatenate([ends, candidates[index.is_whole(candidates, self.length)]])
        return ends[: self.batch]
