"""Intervals and smoothing."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval of the mean. One value has none."""
    if (count := len(values)) < 2:
        return None
    mean, reach = np.mean(values), stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5
    return float(mean - reach), float(mean + reach)


def moving_average(values: np.ndarray, points: int = 9) -> np.ndarray:
    """Centred. Near an end the window narrows on both sides, so a straight line stays straight. NaN stays NaN."""
    known = np.isfinite(values)
    places, sums = np.arange(known.sum()), np.r_[0, values[known].cumsum()]
    reach = np.minimum(places, places[::-1]).clip(max=points // 2)
    smooth = np.full(len(values), np.nan)
    smooth[known] = (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)
    return smooth
