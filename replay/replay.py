"""The channel of algorithms that learn from stored steps: chunks in Redis, mirrored in the run folder."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import redis

from configs.errors import RunFailed
from configs.replay import ReplayedSettings
from replay.archive import Archive
from replay.channel import Channel, Interrupted
from replay.chunks import LOST, assemble, chunks_of, compress, decode
from replay.index import Index, Windows
from replay.limiter import RateLimiter
from replay.notes import Notes, Noting
from replay.record import Batch, Rollout, RolloutStats
from replay.recovery import Recovery
from replay.samplers import Sampler
from replay.server import Server
from replay.sizing import most_workers
from replay.store import Store
from replay.streams import Reader, Streams

log = logging.getLogger("tanken")


class Prefetch(NamedTuple):
    ends: np.ndarray
    weights: np.ndarray
    notes: np.ndarray | None
    rows: Future[np.ndarray]


class Replay(Channel):
    """Windows are drawn here and fetched on a thread, one batch ahead, so that timing never changes a batch."""

    def __init__(
        self,
        settings: ReplayedSettings,
        row: np.dtype,
        server: Server,
        name: str,
        folder: Path,
        sampler: Sampler,
        relabel: Reader | None,
        noting: Noting | None = None,
    ) -> None:
        self.settings, self.row, self.server, self.sampler = settings, row, server, sampler
        self.writer = self.store = Store(server.url, name)
        self.archive = Archive(folder)
        self.index = self._empty_index(0)
        self.limiter = RateLimiter(settings.replay.prefill, settings.replay.steps_per_update)
        self.rng = np.random.default_rng(settings.seed)
        self._relabel, self._streams = relabel, Streams(row)
        self.notes = Notes(noting, settings.replay.capacity) if noting else None
        self._has_window = False
        self._fetcher = ThreadPoolExecutor(1, "prefetch")
        self._ahead: Prefetch | None = None
        self._unread_priorities: tuple[np.ndarray, Callable[[], np.ndarray]] | None = None
        self._retrying = Recovery(server, self.store, self._refill, lambda: self.interrupted()).run
        self._retrying(self.store.clear)

    def take_in(self, carried: list[Rollout]) -> list[RolloutStats]:
        def read() -> list[Rollout]:
            for rollout in filter(self._is_new, carried):
                self.store.append(rollout)
            return self.store.unread()

        rollouts = self._retrying(read)
        new = list(filter(self._is_new, rollouts))
        chunks, evicted = [], []
        for rollout in new:
            for chunk in chunks_of(self._shown(rollout) if self._relabel or self.notes else rollout):
                chunks.append(chunk)
                self.archive.append(self.index.next, chunk)
                evicted += self.index.add(chunk)
                self.sampler.add(self.index.rows[-self.index.chunk :], partial(decode, chunk.data, self.row))
        self.limiter.steps += sum(rollout.stats.steps for rollout in new)
        self._has_window = self.index.has_window(self.sampler.length)

        with suppress(Interrupted):  # the rollouts are in the run folder, so the run must count them
            if self._relabel:
                self._retrying(lambda: self.store.fill(chunks))
            if evicted and self._ahead:
                wait([self._ahead.rows])  # the prefetch may still need the evicted chunks
            self._retrying(lambda: self.store.acknowledge(rollouts, evicted))
        return [rollout.stats for rollout in new]

    def has_room(self) -> bool:
        steps = self.settings.round_steps
        return not self._has_window or self.limiter.may_collect(self.busy * steps, self.workers * steps)

    def ready(self) -> bool:
        return self._has_window and self.limiter.may_update()

    def batch(self) -> Batch:
        def collect() -> Batch:
            (self._served, weights, notes, rows), self._ahead = self._ahead or self._prefetch(), None
            return Batch(rows.result(), weights, notes)

        batch = self._retrying(collect)
        self._ahead = self._prefetch()
        self.limiter.updates += 1
        return batch

    def feed_back(self, priorities: Callable[[], np.ndarray] | None) -> None:
        """Priorities are read one update late, so that a GPU always has the next update to work on."""
        if self._unread_priorities:
            ends, read = self._unread_priorities
            self.sampler.feed_back(ends, read(), self.index)
        self._unread_priorities = (self._served, priorities) if priorities else None

    @property
    def stored_steps(self) -> int:
        return len(self.index.rows) - self.index.lost * self.index.chunk

    @property
    def most_workers(self) -> int:
        return most_workers(self.settings, self.row)

    def updates_left(self, steps: float) -> float:
        return max(0.0, self.limiter.backlog + steps) / self.limiter.steps_per_update

    def files(self) -> list[Path]:
        return self.archive.files_before(self.index.next)

    def metrics(self) -> dict[str, float]:
        return {"replay/steps": self.stored_steps, "replay/bytes": self.index.bytes}

    def state_dict(self) -> dict[str, Any]:
        self.archive.seal()
        self.feed_back(None)
        return {
            "oldest": self.index.oldest,
            "next": self.index.next,
            "steps": self.limiter.steps,
            "updates": self.limiter.updates,
            "rng": self.rng.bit_generator.state,
            "sampler": self.sampler.state_dict(),
        } | ({"notes": self.notes.values[: self.index.rows.stop].copy()} if self.notes else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.index = self._empty_index(state["oldest"])
        for chunk in self.archive.read(state["oldest"], state["next"]):
            self.index.add(chunk)
        self._warn_of_damage(self.index.lost)
        self.limiter.steps, self.limiter.updates = state["steps"], state["updates"]
        self.rng.bit_generator.state = state["rng"]
        self.sampler.load_state_dict(state["sampler"])
        if self.notes:
            self.notes.values[: len(state["notes"])] = state["notes"]
        self._has_window = self.index.has_window(self.sampler.length)
        self._retrying(self._refill)

    def forget_before(self, state: dict[str, Any]) -> None:
        self.archive.forget_before(state["oldest"])

    def close(self) -> None:
        self._fetcher.shutdown()
        with suppress(redis.RedisError):
            self.store.clear()
        self.store.client.close()

    def _empty_index(self, first: int) -> Index:
        return Index(self.settings.replay.capacity, self.settings.replay.max_gb * 1e9, self.settings.chunk, first)

    def _is_new(self, rollout: Rollout) -> bool:
        return None not in rollout.payload and not self.index.has_seen(rollout.worker, rollout.number)

    def _shown(self, rollout: Rollout) -> Rollout:
        """Shows the learner the rollout that is stored next, and returns it with the rewards that it is to have."""
        rows, memory = self._streams.read(rollout)
        if self.notes:
            numbers = self.index.rows.stop + np.arange(rows[1:].size).reshape(rows.shape[1], -1).T
            self.notes.add(numbers, rows, memory)
        if not self._relabel:
            return rollout
        rows["reward"][1:] = self._relabel(rows, memory)
        return rollout._replace(payload=compress(rows[1:]))

    def _prefetch(self) -> Prefetch:
        ends = self.sampler.draw(self.index, self.rng)
        rows = self._fetcher.submit(self.fetch, self.index.locate(ends, self.sampler.length))
        back = np.arange(self.sampler.length)[::-1, None]
        notes = self.notes[self.index.earlier(ends, back)] if self.notes else None
        return Prefetch(ends, self.sampler.weights(ends), notes, rows)

    def fetch(self, windows: Windows) -> np.ndarray:
        data = iter(self.store.fetch([key for keys in windows.keys for key in keys]))
        chunks = [[next(data) for _ in keys] for keys in windows.keys]
        return assemble(chunks, windows.skips, self.sampler.length, self.row)

    def _refill(self) -> None:
        """Copies the run folder's chunks to Redis, and drops from the index those that are damaged there."""
        lost, had_window = self.index.lost, self._has_window
        chunks = self.archive.read(self.index.oldest, self.index.next)
        self.index.keep_only(self.store.fill(chunk for chunk in chunks if chunk != LOST))
        self._has_window = self.index.has_window(self.sampler.length)
        self._warn_of_damage(self.index.lost - lost)
        if had_window and not self._has_window:
            raise RunFailed(f"The replay is lost both in Redis and in {self.archive.folder}.")

    def _warn_of_damage(self, chunks: int) -> None:
        if chunks:
            message = "Dropped %d of the replay's %d chunks, which are damaged or missing in %s."
            log.warning(message, chunks, self.index.next - self.index.oldest, self.archive.folder)
