"""Statistics across games, with stratified bootstrap intervals, as in Agarwal et al. (2021) and their rliable.

A resample is kept as a weight for each run. So every game counts equally, however many seeds it has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 10_000


class Estimate(NamedTuple):
    """With its 95% percentile interval, which is NaN if a game has a single seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Sample:
    """One method's scores: those of its seeds, for each game."""

    def __init__(self, games: Sequence[Sequence[float]], rng: np.random.Generator) -> None:
        self.games = [np.array(seeds, float) for seeds in games]
        self.has_interval = min(map(len, games)) > 1
        # For each game [1 + resamples, seeds]. The first row is the sample itself, and each row sums to 1.
        self.weights = [_resampled(len(seeds), rng) for seeds in games]

    def mean(self) -> Estimate:
        return _estimate(self._game_means().mean(0), self)

    def median(self) -> Estimate:
        """Of the games' means."""
        return _estimate(np.median(self._game_means(), axis=0), self)

    def iqm(self) -> Estimate:
        """The mean of the runs between the quartiles. Like rliable, it trims a whole number of runs from each end."""
        scores, weights = self._pooled()
        order, trimmed = scores.argsort(), len(scores) // 4 / len(scores)
        kept = np.diff(weights[:, order].cumsum(1).clip(trimmed, 1 - trimmed), prepend=trimmed)
        return _estimate(kept @ scores[order] / (1 - 2 * trimmed), self)

    def profile(self, thresholds: np.ndarray) -> Estimate:
        """The share of the runs that score above each threshold."""
        scores, weights = self._pooled()
        return _estimate(weights @ (scores[:, None] > thresholds), self)

    def improvement_over(self, other: "Sample") -> Estimate:
        """The probability that one of its runs beats one of the other's, on a game drawn at random. A tie is half."""
        chances = [
            ((own_weights @ (np.sign(own[:, None] - others) / 2 + 0.5)) * others_weights).sum(1)
            for own, own_weights, others, others_weights in zip(
                self.games, self.weights, other.games, other.weights, strict=True
            )
        ]
        return _estimate(np.mean(chances, 0), self, other)

    def _game_means(self) -> np.ndarray:
        return np.array([weights @ scores for scores, weights in zip(self.games, self.weights, strict=True)])

    def _pooled(self) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate(self.games), np.hstack(self.weights) / len(self.games)


def _resampled(seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Drawing one run fewer than there are gives a mean the right variance (Rao and Wu 1988)."""
    even, drawn = np.full(seeds, 1 / seeds), max(1, seeds - 1)
    return np.vstack([even, rng.multinomial(drawn, even, RESAMPLES) / drawn])


def _estimate(statistics: np.ndarray, *samples: Sample) -> Estimate:
    ends = np.percentile(statistics[1:], [2.5, 97.5], axis=0)
    return Estimate(statistics[0], *ends if all(sample.has_interval for sample in samples) else ends * np.nan)
