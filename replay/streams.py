"""Joins each worker's rollouts, for whatever reads every new row once and in order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from replay.chunks import decode
from replay.record import Rollout

Memory = dict[str, Any]  # what a reader keeps from one rollout of a worker to the next
# Takes rows [1 + chunk, environment], of which row 0 came before, and gives something for each of the others.
Reader = Callable[[np.ndarray, Memory], np.ndarray]


class Streams:
    def __init__(self, row: np.dtype) -> None:
        self.row = row
        self._last: dict[int, tuple[int, np.ndarray, Memory]] = {}  # worker: its last rollout's number and last rows

    def read(self, rollout: Rollout) -> tuple[np.ndarray, Memory]:
        """A reader's arguments. After a lost rollout the memory is empty, and row 0 repeats row 1."""
        new = np.stack([decode(data, self.row) for data in rollout.payload], 1)
        number, last, memory = self._last.get(rollout.worker, (None, new[:1], {}))
        if number != rollout.number - 1:
            last, memory = new[:1], {}
        self._last[rollout.worker] = rollout.number, new[-1:].copy(), memory
        return np.concatenate([last, new]), memory
