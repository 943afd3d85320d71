"""Numbers that the learner keeps beside each row, and that no worker could know when it sent the row."""

from typing import NamedTuple

import numpy as np

from replay.streams import Memory, Reader

FORESIGHT = 400  # steps: a later reward adds nothing to a row's return
DENSE = 0.01  # rewards are dense while a larger share of a worker's last FORESIGHT steps has one

# A row's notes: its return so far, the reader's numbers, and 1 if rewards were dense.
RETURN, READ, IS_DENSE = 0, slice(1, -1), -1


def blank_notes(shape: tuple[int, ...], columns: int) -> np.ndarray:
    """For rows of this shape, and a reader of so many columns."""
    return np.zeros((*shape, 2 + columns), np.float32)


class Noting(NamedTuple):
    """What a learner wants noted."""

    gamma: float
    columns: int  # of the reader's
    reader: Reader  # gives [chunk, environment, columns]


class Notes:
    """Row r has the place r % capacity. Its return is of the rewards that followed it in its episode, discounted."""

    def __init__(self, noting: Noting, capacity: int) -> None:
        self.noting, self.values = noting, blank_notes((capacity,), noting.columns)

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        return self.values[numbers % len(self.values)]

    def add(self, numbers: np.ndarray, rows: np.ndarray, memory: Memory) -> None:
        """Notes new rows, whose numbers are [chunk, environment]. `rows` and `memory` are a reader's."""
        capacity, new = len(self.values), rows[1:]
        self.values[numbers % capacity, RETURN] = 0
        if self.noting.columns:
            self.values[numbers % capacity, READ] = self.noting.reader(rows, memory)

        columns = numbers, new["first"], new["reward"] != 0
        past = memory.get("past", [column[:0] for column in columns])
        numbers, first, paid = map(np.concatenate, zip(past, columns, strict=True))
        memory["past"] = [column[-FORESIGHT:] for column in (numbers, first, paid)]
        is_dense = paid.sum() > max(1, DENSE * paid.size)
        self.values[numbers[-len(new) :] % capacity, IS_DENSE] = is_dense
        # A return of dense rewards is mostly luck, and copying it would tie the actors to their past.
        if new["reward"].any() and not is_dense:
            time, episode = np.arange(len(numbers)), first.cumsum(0)
            delay = time[-len(new) :] - time[:, None] - 1  # [row, new row]
            discount = (self.noting.gamma ** delay.clip(0) * (delay >= 0) * (delay < FORESIGHT)).astype(np.float32)
            together = episode[:, None] == episode[-len(new) :]
            earned = np.einsum("rn,rne,ne->re", discount, together, new["reward"])
            held = numbers > numbers.max() - capacity
            self.values[numbers[held] % capacity, RETURN] += earned[held]
