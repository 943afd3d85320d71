"""Puts the series of a task's runs on one grid, so that seeds can be averaged."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tanken.reports.runs import Record, grouped
from tanken.reports.series import Rows
from tanken.stats import moving_average

POINTS = 100


@dataclass(frozen=True)
class Curves:
    """One quantity on one task."""

    quantity: str
    runs: list[Record]  # those that have it, method by method
    axis: str  # frames or seconds
    x: np.ndarray
    methods: dict[str, np.ndarray]  # [seeds, points], NaN where a run has nothing

    @classmethod
    def of(cls, runs: list[Record], quantity: str, by: str) -> Self | None:
        """The axis is cut into 100 bins. Each bin that has anything gives a point, at the mean of what it has."""
        axis, logged = "seconds" if by == "time" else "frames", {}
        for run in runs:
            if (series := run.series.get(quantity)) and (known := np.isfinite(getattr(series, axis))).any():
                logged[run] = getattr(series, axis)[known], series.values[known], series.weights[known]
        if not logged:
            return None
        places = np.concatenate([columns[0] for columns in logged.values()])
        width = (places.max() or 1) / POINTS
        bins, centres = _binned(width, places, places, np.ones_like(places))

        def on_grid(run: Record) -> np.ndarray:
            """Gaps are bridged, and nothing is made up beyond the run's ends."""
            return np.interp(bins, *_binned(width, *logged[run]), left=np.nan, right=np.nan)

        methods = {method: np.array(list(map(on_grid, seeds))) for method, seeds in grouped(logged, "method").items()}
        return cls(quantity, list(logged), axis, centres, methods)

    @property
    def task(self) -> str:
        return str(self.runs[0].task)

    def smoothed(self) -> Self:
        methods = {name: np.apply_along_axis(moving_average, 1, seeds) for name, seeds in self.methods.items()}
        return replace(self, methods=methods)

    def mean_rows(self) -> Rows:
        return [
            {"task": self.task, "quantity": self.quantity, "method": method, self.axis: x, "mean": mean}
            | {"deviation": deviation if count > 1 else None, "seeds": count}
            for method, seeds in self.methods.items()
            for x, mean, deviation, count in zip(self._places, *(a.tolist() for a in over_seeds(seeds)), strict=True)
            if count
        ]

    def seed_rows(self) -> Rows:
        curves, task, places = np.concatenate(list(self.methods.values())), self.task, self._places
        return [
            {"task": task, "quantity": self.quantity, "method": run.method, "seed": run.seed, self.axis: x, "value": y}
            for run, curve in zip(self.runs, curves.tolist(), strict=True)
            for x, y in zip(places, curve, strict=True)
            if not math.isnan(y)
        ]

    @property
    def _places(self) -> list[float]:
        return [round(x) if self.axis == "frames" else round(x, 3) for x in self.x.tolist()]


def over_seeds(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the standard deviation and the number of the seeds that reach each point."""
    counts = np.isfinite(seeds).sum(0)
    mean = np.nansum(seeds, 0) / np.where(counts > 0, counts, np.nan)
    return mean, np.sqrt(np.nansum((seeds - mean) ** 2, 0) / np.where(counts > 1, counts - 1, np.nan)), counts


def _binned(width: float, places: np.ndarray, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bins that hold something, and the weighted mean in each."""
    members = np.rint(places / width).astype(int)
    bins = np.flatnonzero(totals := np.bincount(members, weights))
    return bins, np.bincount(members, values * weights)[bins] / totals[bins]
