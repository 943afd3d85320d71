"""Puts the series of a method's runs on one grid, so that seeds can be averaged."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tanken.reports.runs import Record, grouped
from tanken.reports.series import Rows
from tanken.stats import moving_average

POINTS = 100


class Log(NamedTuple):
    """One run's series, along the curves' axis."""

    places: np.ndarray
    values: np.ndarray
    weights: np.ndarray


class Curve(NamedTuple):
    """One method's. It has points only where its own runs logged something."""

    x: np.ndarray
    seeds: np.ndarray  # [seeds, points], NaN beyond a run's ends

    @classmethod
    def of(cls, logs: list[Log], width: float) -> "Curve":
        """Each bin that has anything gives a point, at the mean of what it has. A seed's gaps are bridged."""
        bins = _joined([np.rint(log.places / width).astype(int) for log in logs])
        places = np.concatenate([log.places for log in logs])
        points, x = _binned(np.concatenate(bins), places, np.ones_like(places))
        means = (_binned(own, log.values, log.weights) for own, log in zip(bins, logs, strict=True))
        return cls(x, np.array([np.interp(points, *own, left=np.nan, right=np.nan) for own in means]))

    def smoothed(self) -> "Curve":
        return Curve(self.x, np.apply_along_axis(moving_average, 1, self.seeds))


@dataclass(frozen=True)
class Curves:
    """One quantity on one task."""

    quantity: str
    runs: list[Record]  # those that have it, method by method
    axis: str  # frames or seconds
    methods: dict[str, Curve]

    @classmethod
    def of(cls, runs: list[Record], quantity: str, by: str) -> Self | None:
        """The axis is cut into 100 bins."""
        axis, logs = "seconds" if by == "time" else "frames", {}
        for run in runs:
            if (series := run.series.get(quantity)) and (known := np.isfinite(getattr(series, axis))).any():
                logs[run] = Log(getattr(series, axis)[known], series.values[known], series.weights[known])
        if not logs:
            return None
        width = (max(log.places.max() for log in logs.values()) or 1) / POINTS
        methods = {name: Curve.of([logs[run] for run in own], width) for name, own in grouped(logs, "method").items()}
        return cls(quantity, list(logs), axis, methods)

    @property
    def task(self) -> str:
        return str(self.runs[0].task)

    def smoothed(self) -> Self:
        return replace(self, methods={name: curve.smoothed() for name, curve in self.methods.items()})

    def mean_rows(self) -> Rows:
        return [
            {"task": self.task, "quantity": self.quantity, "method": method, self.axis: x, "mean": mean}
            | {"deviation": deviation if count > 1 else None, "seeds": count}
            for method, (places, seeds) in self.methods.items()
            for x, mean, deviation, count in zip(
                self._rounded(places), *(a.tolist() for a in over_seeds(seeds)), strict=True
            )
        ]

    def seed_rows(self) -> Rows:
        task, lines = self.task, [(self._rounded(x), seed) for x, seeds in self.methods.values() for seed in seeds]
        return [
            {"task": task, "quantity": self.quantity, "method": run.method, "seed": run.seed, self.axis: x, "value": y}
            for run, (places, values) in zip(self.runs, lines, strict=True)
            for x, y in zip(places, values.tolist(), strict=True)
            if not math.isnan(y)
        ]

    def _rounded(self, places: np.ndarray) -> list[float]:
        return (places.round().astype(int) if self.axis == "frames" else places.round(3)).tolist()


def over_seeds(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the standard deviation and the number of the seeds that reach each point."""
    counts = np.isfinite(seeds).sum(0)
    mean = np.nansum(seeds, 0) / np.where(counts > 0, counts, np.nan)
    return mean, np.sqrt(np.nansum((seeds - mean) ** 2, 0) / np.where(counts > 1, counts - 1, np.nan)), counts


def _joined(bins: list[np.ndarray]) -> list[np.ndarray]:
    """Each seed's bins, with two neighbours made one if no seed has both: an edge has split one evaluation there."""
    held = np.array([np.bincount(own, minlength=POINTS + 1) > 0 for own in bins])
    used, shared, into = held.sum(0) > 0, (held[:, :-1] & held[:, 1:]).any(0), np.arange(POINTS + 1)
    for first in np.flatnonzero(used[:-1] & used[1:] & ~shared):
        if into[first] == first:
            into[first + 1] = first
    return [into[own] for own in bins]


def _binned(bins: np.ndarray, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bins that hold something, and the weighted mean in each."""
    used = np.flatnonzero(totals := np.bincount(bins, weights))
    return used, np.bincount(bins, values * weights)[used] / totals[used]
