"""Lets the learner rewrite the rewards of new rows, once, before they are stored for good."""

from collections.abc import Callable

import numpy as np

from replay.chunks import compress, decode
from replay.record import Parcel

# From rows [1 + chunk, environment], of which row 0 came before: the rewards of the others.
Relabel = Callable[[np.ndarray], np.ndarray]


class Relabeller:
    def __init__(self, relabel: Relabel, row: np.dtype) -> None:
        self.relabel, self.row = relabel, row
        self._last: dict[int, tuple[int, np.ndarray]] = {}  # worker: its last parcel's number and last rows

    def __call__(self, parcel: Parcel) -> Parcel:
        new = np.stack([decode(data, self.row) for data in parcel.payload], 1)
        number, last = self._last.get(parcel.worker, (None, new[:1]))
        new["reward"] = self.relabel(np.concatenate([last if number == parcel.number - 1 else new[:1], new]))
        self._last[parcel.worker] = parcel.number, new[-1:].copy()
        return parcel._replace(payload=compress(new))
