"""Prioritised sampling from a sum tree."""

from collections.abc import Callable
from typing import Any

import numpy as np

from replay.index import Index
from replay.jit import jit
from replay.samplers import Sampler

LEAST_PRIORITY = 1e-9  # a whole window can always be drawn, so a draw always ends


@jit
def _assign(tree: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> None:
    """Node n has the children 2n and 2n + 1. Sums are made anew, so rounding errors do not build up."""
    for i in range(len(leaves)):
        node = len(tree) // 2 + leaves[i]
        tree[node] = values[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@jit
def _find(tree: np.ndarray, shares: np.ndarray) -> np.ndarray:
    leaves = np.empty(len(shares), np.int64)
    for i in range(len(shares)):
        node, mass = 1, shares[i] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        leaves[i] = node - len(tree) // 2
    return leaves


class PrioritySampler(Sampler):
    """Draws windows in proportion to their priorities. A new one gets the highest so far.

    The windows that end in one run of `grain` rows share a priority. The highest is multiplied by `fade` at each batch,
    for priorities that fall by orders of magnitude: otherwise nothing but new windows would be drawn.
    """

    def __init__(self, batch: int, length: int, capacity: int, grain: int = 1, fade: float = 1.0) -> None:
        super().__init__(batch, length)
        self.grain, self.fade, self.leaves, self.highest = grain, fade, capacity // grain, 1.0
        self.tree = np.zeros(2 * self.leaves)

    def weights(self, ends: np.ndarray) -> np.ndarray:
        """Probability to the power -1/2, over the batch's largest."""
        priorities = self._get(ends)
        return np.sqrt(priorities.min() / priorities).astype(np.float32)

    def add(self, rows: range, read: Callable[[], np.ndarray]) -> None:
        self._set(new := np.arange(rows.start, rows.stop, self.grain), np.full(len(new), self.highest))

    def feed_back(self, ends: np.ndarray, priorities: np.ndarray, index: Index) -> None:
        usable = (ends >= index.rows.start) & np.isfinite(priorities)  # an evicted row's leaf may be another's by now
        priorities = np.maximum(priorities[usable].astype(np.float64), LEAST_PRIORITY)
        self._set(ends[usable], priorities)
        self.highest = float(priorities.max(initial=self.fade * self.highest))

    def state_dict(self) -> dict[str, Any]:
        return {"highest": self.highest, "priorities": self.tree[self.leaves :].astype(np.float32)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.highest = state["highest"]
        _assign(self.tree, np.arange(self.leaves), np.asarray(state["priorities"]).astype(np.float64))

    def _propose(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        leaves, oldest = _find(self.tree, rng.random(self.batch)), index.rows.stop // self.grain - self.leaves
        return (oldest + (leaves - oldest) % self.leaves) * self.grain + rng.integers(self.grain, size=self.batch)

    def _rule_out(self, ends: np.ndarray) -> None:
        """Where a priority is shared, the other windows may be whole."""
        self._set(ends, np.maximum(self._get(ends) / 2, LEAST_PRIORITY) * (self.grain > 1))

    def _get(self, rows: np.ndarray) -> np.ndarray:
        return self.tree[self.leaves + rows // self.grain % self.leaves]

    def _set(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        _assign(self.tree, rows // self.grain % self.leaves, priorities)
