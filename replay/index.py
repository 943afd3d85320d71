"""The learner's index of the replay: which chunks it holds, and how they join into windows."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from replay.chunks import Chunk


class Windows(NamedTuple):
    """Where some windows lie. Each begins `skip` rows into the first of its chunks."""

    keys: list[list[str]]
    skips: np.ndarray


class Index:
    """A ring of chunks, numbered as they arrive. Row r of the run is row r % chunk of chunk r // chunk.

    A chunk that is lost keeps its place with a size of 0, and no window passes through it.
    """

    def __init__(self, capacity: int, max_bytes: float, chunk: int, first: int = 0) -> None:
        self.chunk, self.max_bytes, self.slots = chunk, max_bytes, capacity // chunk
        self.oldest = self.next = first
        self.bytes = 0
        self._keys = [""] * self.slots
        self._sizes = np.zeros(self.slots, np.int64)
        self._previous = np.zeros(self.slots, np.int64)  # the number of the same environment's last chunk, or -1
        self._newest: dict[tuple[int, int], tuple[int, int]] = {}  # (worker, env): (rollout number, chunk number)

    @property
    def rows(self) -> range:
        return range(self.oldest * self.chunk, self.next * self.chunk)

    @property
    def lost(self) -> int:
        """How many of its chunks."""
        return self.next - self.oldest - int(np.count_nonzero(self._sizes))

    def has_seen(self, worker: int, number: int) -> bool:
        return number <= self._newest.get((worker, 0), (-1, -1))[0]

    def add(self, chunk: Chunk) -> list[str]:
        """Adds a chunk, and returns the keys of those that must go to make room."""
        evicted = []
        while self.rows and (self.next - self.oldest == self.slots or self.bytes + len(chunk.data) > self.max_bytes):
            evicted.append(self._keys[self.oldest % self.slots])
            self.bytes -= int(self._sizes[self.oldest % self.slots])
            self._sizes[self.oldest % self.slots] = 0
            self.oldest += 1
        slot = self.next % self.slots
        last_rollout, last_chunk = self._newest.get((chunk.worker, chunk.env), (-1, -1))
        follows = last_rollout == chunk.number - 1  # never join across a lost rollout
        self._previous[slot] = last_chunk if follows else -1
        self._keys[slot], self._sizes[slot] = chunk.key, len(chunk.data)
        self._newest[chunk.worker, chunk.env] = chunk.number, self.next
        self.bytes += len(chunk.data)
        self.next += 1
        return evicted

    def keep_only(self, keys: Container[str]) -> None:
        """Marks every other chunk as lost."""
        self._sizes[[key not in keys for key in self._keys]] = 0
        self.bytes = int(self._sizes.sum())

    def has_window(self, length: int) -> bool:
        ends = self.rows[self.chunk - 1 :: self.chunk]
        return any(self.is_whole(np.arange(r.start, r.stop, r.step), length).any() for r in (ends[-1:], ends))

    def is_whole(self, ends: np.ndarray, length: int) -> np.ndarray:
        """Which of the windows that end at these rows are held in full?"""
        chain, spans = self._chain(ends, length)
        return chain[np.arange(len(ends)), spans - 1] >= 0

    def locate(self, ends: np.ndarray, length: int) -> Windows:
        """The chunks of the whole windows that end at these rows."""
        chain, spans = self._chain(ends, length)
        slots = zip((chain % self.slots).tolist(), spans.tolist(), strict=True)
        keys = [[self._keys[slot] for slot in reversed(newest_first[:span])] for newest_first, span in slots]
        return Windows(keys, (ends + 1 - length) % self.chunk)

    def earlier(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The rows that came so many steps [..., N] before rows [N] in their environments, or -1 if not held."""
        chain, _ = self._chain(rows, int(steps.max()) + 1)
        back, place = np.divmod(rows % self.chunk - steps, self.chunk)
        numbers = chain[np.arange(len(rows)), -back]
        return np.where(numbers >= 0, numbers * self.chunk + place, -1)

    def _chain(self, ends: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Chunk numbers [window, going back], -1 once one is missing, and how many chunks each window spans."""
        spans = ends // self.chunk - (ends + 1 - length) // self.chunk + 1
        chain = [self._if_held(ends // self.chunk)]
        for _ in range(spans.max(initial=1) - 1):
            chain.append(self._if_held(np.where(chain[-1] >= 0, self._previous[chain[-1] % self.slots], -1)))
        return np.stack(chain, 1), spans

    def _if_held(self, numbers: np.ndarray) -> np.ndarray:
        return np.where((numbers >= self.oldest) & (self._sizes[numbers % self.slots] > 0), numbers, -1)
