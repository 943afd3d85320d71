"""Turns a run's logs into series: one for each quantity that a report draws."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

Rows = list[dict[str, Any]]

RENAMED = {"explore/noisy_share": "noisy share", "explore/noisy_chance": "chance", "explore/rooms": "rooms"}
USUAL = "task/score", "explore/score", "explore/noisy_share", "explore/rooms"
INFOS = "task/info/*", "explore/info/*"


class Series(NamedTuple):
    frames: np.ndarray
    seconds: np.ndarray  # NaN after the last row of metrics
    values: np.ndarray
    weights: np.ndarray

    def where(self, chosen: np.ndarray) -> "Series":
        return Series(*(column[chosen] for column in self))


class Logs(NamedTuple):
    series: dict[str, Series]  # by quantity
    names: dict[str, str]  # the quantity for everything that is logged, by its name in TensorBoard


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def read_logs(episodes: Rows, metrics: Rows, wanted: Collection[str]) -> Logs:
    """Has series for the usual quantities, and for the metrics that match `wanted`."""
    logs, patterns = Logs({}, {}), (*USUAL, *INFOS, *RENAMED, *wanted)
    frames, seconds = _column(metrics, "frames"), _column(metrics, "seconds")

    def add(
        name: str, quantity: str, rows: Rows, key: str, at: tuple[np.ndarray, np.ndarray], weights: np.ndarray
    ) -> None:
        logs.names[name] = quantity
        if matches(name, patterns):
            series = Series(*at, _column(rows, key), weights)
            if (known := np.isfinite(series.values) & (series.weights > 0)).any():
                logs.series[quantity] = series.where(known)

    steps = np.diff(_column(metrics, "steps"), prepend=0)
    for key in sorted(set().union(*metrics)):
        weights = steps if key == "explore/noisy_share" else np.ones(len(metrics))
        add(key, RENAMED.get(key, key), metrics, key, (frames, seconds), weights)

    # An episode's time is that at which the run first had its frames.
    reached, firsts = np.unique(np.r_[0, frames], return_index=True)
    for policy in ("task", "explore"):
        played = [row for row in episodes if row["policy"] == policy]
        ends = _column(played, "frames")
        times = np.interp(ends, reached, np.r_[0, seconds][firsts], right=np.nan)
        for key in sorted(set().union(*played) - {"frames", "policy"}):
            add(f"{policy}/{key}", f"{policy} {key}", played, key, (ends, times), np.ones(len(played)))
    return logs


def _column(rows: Rows, key: str) -> np.ndarray:
    return np.array([row.get(key, np.nan) for row in rows], float)
