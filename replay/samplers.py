"""Samplers choose the windows of the next batch. A window is known by its last row."""

from array import array
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from replay.index import Index

MOVED_REWARDED, MOVED_HARD = 0.8, 0.6  # the shares of those windows that a lead moves back
FEWEST_PAID = 4  # steps of a chunk, to tell that all are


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

    def add(self, rows: range, read: Callable[[], np.ndarray]) -> None:
        """Learns of a new chunk's rows, which it may read."""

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


def moved_back(ends: np.ndarray, lead: int, share: float, index: Index, rng: np.random.Generator) -> np.ndarray:
    """Moves a share of the windows back by up to `lead` steps, to the play that led to them. They may not be whole."""
    is_moved = rng.random(len(ends)) < share
    return index.earlier(ends, rng.integers(lead, size=len(ends)) * is_moved)


class FavouringSampler(Sampler):
    """Draws one share of the windows from the newest tenth of the replay, and one from those that hold a reward.

    Drawn uniformly, a step of a large replay waits long for its turn, and a rare reward is hardly ever seen.
    With a `lead`, most of the latter are moved back by up to so many steps.
    """

    def __init__(self, batch: int, length: int, recent: float, rewarded: float, lead: int = 0) -> None:
        super().__init__(batch, length)
        self.recent, self.rewarded, self.lead = recent, rewarded, lead
        self._rewards = array("q")  # their rows, in order

    def add(self, rows: range, read: Callable[[], np.ndarray]) -> None:
        if self.rewarded:
            own = read()
            paid = own["reward"][~own["first"]] != 0
            is_always_paid = len(paid) >= FEWEST_PAID and paid.all()  # then it is a death that is rare
            self._rewards.extend(rows[i] for i in own["terminal" if is_always_paid else "reward"].nonzero()[0])

    def state_dict(self) -> dict[str, Any]:
        return {"rewards": np.array(self._rewards)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rewards = array("q", state["rewards"].tolist())

    def _propose(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        rows, lot = index.rows, rng.random(2 * self.batch)
        ends = rng.integers(np.where(lot < self.recent, rows[len(rows) * 9 // 10], rows.start), rows.stop)
        del self._rewards[: bisect_left(self._rewards, rows.start)]
        if self._rewards:
            rewards = np.frombuffer(self._rewards, np.int64)[rng.integers(len(self._rewards), size=len(lot))]
            # Only the rest of its chunk is known to follow a row. Half a window leads up to the reward, or more.
            after = rng.integers(np.minimum(index.chunk - rewards % index.chunk, self.length // 2))
            chosen = rewards + after
            if self.lead:
                chosen = moved_back(chosen, self.lead, MOVED_REWARDED, index, rng)
            ends = np.where(lot >= 1 - self.rewarded, chosen, ends)
        return ends


class HardSampler(Sampler):
    """Spreads some windows that are drawn by priority evenly among the usual ones. They have a weight of 0.

    With a `lead`, most of them are moved back by up to so many steps, so that the way there is learned too.
    """

    def __init__(self, usual: Sampler, hard: Sampler, lead: int = 0) -> None:
        super().__init__(usual.batch + hard.batch, usual.length)
        self.usual, self.hard, self.lead = usual, hard, lead
        self._places = np.linspace(0, usual.batch, hard.batch, endpoint=False, dtype=int)

    def draw(self, index: Index, rng: np.random.Generator) -> np.ndarray:
        hard = self.hard.draw(index, rng)
        if self.lead:
            moved = moved_back(hard, self.lead, MOVED_HARD, index, rng)
            hard = np.where(index.is_whole(moved, self.length), moved, hard)
        return np.insert(self.usual.draw(index, rng), self._places, hard)

    def weights(self, ends: np.ndarray) -> np.ndarray:
        return np.insert(np.ones(self.usual.batch, np.float32), self._places, 0)

    def add(self, rows: range, read: Callable[[], np.ndarray]) -> None:
        self.usual.add(rows, read)
        self.hard.add(rows, read)

    def feed_back(self, ends: np.ndarray, priorities: np.ndarray, index: Index) -> None:
        self.hard.feed_back(ends, priorities, index)

    def state_dict(self) -> dict[str, Any]:
        return self.usual.state_dict() | self.hard.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.usual.load_state_dict(state)
        self.hard.load_state_dict(state)
