"""Counts what a run has done, and turns what it did since the last row into metrics."""

import time
from collections import Counter, deque
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from replay.record import Place, RolloutStats

RECENT_EPISODES = 20
RATE_SECONDS = 30


class Totals(BaseModel):
    """What carries over a resume."""

    frames: int = 0
    steps: int = 0
    noisy_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    places: set[Place] = set()
    explore_scores: list[float] = []  # of the latest episodes
    task_score: float | None = None
    evaluated: tuple[int, int] = (0, 0)  # the frames and updates of the last evaluation
    skipped_steps: int = 0  # of the optimisers
    wasted_updates: int = 0  # the latest updates in a row that skipped an optimiser's step


class Progress:
    def __init__(self, chance: float | None) -> None:
        """`chance` is a random policy's share of noisy actions, if the game has the noisy action."""
        self.chance = chance
        self.totals = Totals()
        self._recent: Counter[str] = Counter()
        self._since = time.monotonic()
        self._arrivals: deque[tuple[float, int]] = deque()
        self._has_updated = False

    def add_update(self) -> None:
        """The first may compile for minutes, so the rates begin after it."""
        if self._has_updated:
            self.count(updates=1)
        else:
            self._arrivals.clear()
        self._has_updated = True

    def count(self, **amounts: float) -> None:
        self._recent.update(amounts)

    def add(self, stats: RolloutStats, updates: int, workers: int) -> None:
        totals = self.totals
        totals.frames += stats.frames
        totals.steps += stats.steps
        totals.noisy_steps += stats.noisy_steps
        totals.episodes += len(stats.episodes)
        totals.places |= stats.places
        totals.explore_scores = (totals.explore_scores + [e.score for e in stats.episodes])[-RECENT_EPISODES:]
        self.count(rounds=1, steps=stats.steps, noisy=stats.noisy_steps, lag=updates - stats.version)

        # Frames come in bursts, so their rate is taken over whole rounds of the pool.
        now = time.monotonic()
        self._arrivals.append((now, totals.frames))
        while len(self._arrivals) > 2 * workers + 1 and self._arrivals[1][0] < now - RATE_SECONDS:
            self._arrivals.popleft()

    def add_evaluation(self, stats: RolloutStats, frames: int, updates: int) -> None:
        self.totals.task_score = fmean(episode.score for episode in stats.episodes)
        self.totals.evaluated = frames, updates

    @property
    def frame_rate(self) -> float:
        if len(self._arrivals) < 2:
            return 0.0
        (then, before), (now, after) = self._arrivals[0], self._arrivals[-1]
        return (after - before) / max(now - then, 1e-3)

    @property
    def explore_score(self) -> float | None:
        return fmean(self.totals.explore_scores) if self.totals.explore_scores else None

    def metrics(self) -> dict[str, float]:
        """Since the last call."""
        now = time.monotonic()
        recent, seconds = self._recent, now - self._since
        self._recent, self._since = Counter(), now
        self.totals.seconds += seconds
        row = {
            "steps": self.totals.steps,
            "episodes": self.totals.episodes,
            "seconds": self.totals.seconds,
            "speed/frames_per_second": self.frame_rate,
            "speed/updates_per_second": recent["updates"] / seconds,
            "waiting/learner": recent["learner_waited"] / seconds,
            "waiting/workers": recent["workers_waited"] / seconds,
        }
        if recent["rounds"]:
            row["workers/policy_lag"] = recent["lag"] / recent["rounds"]
        if recent["steps"] and (self.chance or self.totals.noisy_steps):
            row["explore/noisy_share"] = recent["noisy"] / recent["steps"]
            row |= {"explore/noisy_chance": self.chance} if self.chance else {}
        if self.totals.places:
            row["explore/places"] = len(self.totals.places)
            row["explore/rooms"] = len({room for room, _, _ in self.totals.places})
        return row

    def state_dict(self) -> dict[str, Any]:
        return self.totals.model_dump(mode="json")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.totals = Totals.model_validate(state)
