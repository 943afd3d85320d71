"""Intervals and smoothing."""

from collections.abc import Sequence

import numpy as np


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile-bootstrap interval of the mean. One value has none."""
    if len(values) < 2:
        return None
    means = np.random.default_rng(0).choice(np.sort(values), (10_000, len(values))).mean(1)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def moving_average(values: np.ndarray, points: int = 9) -> np.ndarray:
    """Centred, over fewer points near the ends. Gaps (NaN) stay gaps."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, points // 2, constant_values=np.nan), points)
    return np.where(np.isnan(values), np.nan, np.nansum(windows, 1) / np.isfinite(windows).sum(1).clip(min=1))
