"""Compares methods across the Atari games that they played under one protocol, by human-normalised scores."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tanken.reports.bootstrap import Estimate, Sample
from tanken.reports.comparison import Comparison
from tanken.reports.published import human_normalised
from tanken.reports.runs import Record, Score, grouped
from tanken.reports.series import Rows
from tanken.reports.tables import counted

STATISTICS = {"IQM": Sample.iqm, "Median": Sample.median, "Mean": Sample.mean}
THRESHOLDS = 101  # of a performance profile
HIGHEST_THRESHOLD = 8  # times the human's score; a few games reach hundreds

Scores = dict[str, dict[str, list[Score]]]  # the seeds', by method and game


class Suite:
    """Every method has the same games and the same budget."""

    def __init__(self, protocol: str, scores: Scores, runs: list[Record], left_out: list[str]) -> None:
        self.protocol, self.runs = protocol, runs
        self.left_out = left_out  # methods, games and a count of other runs
        self.games = list(next(iter(scores.values())))
        self.seeds = {method: list(map(len, games.values())) for method, games in scores.items()}
        frames = [score.frames for games in scores.values() for seeds in games.values() for score in seeds]
        self.frames = min(frames), max(frames)

        rng = np.random.default_rng(0)
        samples = {
            method: Sample([[human_normalised(game, s.value) for s in games[game]] for game in self.games], rng)
            for method, games in scores.items()
        }
        self.aggregates = {name: {m: of(sample) for m, sample in samples.items()} for name, of in STATISTICS.items()}

        every = np.concatenate([seeds for sample in samples.values() for seeds in sample.games])
        low, high = np.clip(every.min(), -1, 0), np.clip(every.max(), 0.01, HIGHEST_THRESHOLD)
        self.thresholds = np.linspace(low, high, THRESHOLDS)
        self.profiles = {method: sample.profile(self.thresholds) for method, sample in samples.items()}

        self.improvements: dict[tuple[str, str], Estimate] = {}
        for one, other in combinations(samples, 2):
            value, low, high = self.improvements[one, other] = samples[one].improvement_over(samples[other])
            self.improvements[other, one] = Estimate(1 - value, 1 - high, 1 - low)

    @property
    def methods(self) -> list[str]:
        return list(self.seeds)

    def aggregate_rows(self) -> Rows:
        return [
            self._row(estimate, method=method, statistic=name, least_seeds=min(self.seeds[method]))
            for name, estimates in self.aggregates.items()
            for method, estimate in estimates.items()
        ]

    def profile_rows(self) -> Rows:
        return [
            self._row(Estimate(*point), method=method, threshold=float(threshold))
            for method, profile in self.profiles.items()
            for threshold, *point in zip(self.thresholds, *profile, strict=True)
        ]

    def improvement_rows(self) -> Rows:
        return [self._row(estimate, method=one, over=other) for (one, other), estimate in self.improvements.items()]

    def _row(self, estimate: Estimate, **names: object) -> dict[str, object]:
        numbers = {name: None if np.isnan(x) else float(x) for name, x in estimate._asdict().items()}
        suite = {"protocol": self.protocol, "games": len(self.games)}
        return suite | dict(zip(("least_frames", "most_frames"), self.frames, strict=True)) | names | numbers


def find_suites(comparison: Comparison) -> Iterator[Suite]:
    """One for each protocol with two games or more. A method that lacks half of the games or more takes no part."""
    by_protocol = defaultdict(list)
    for run in comparison.records:
        if run.task.has_human_score:
            by_protocol[run.task.protocol].append(run)
    for protocol, runs in by_protocol.items():
        taking_part = _of_most_games([run for run in runs if len(run.evaluated)])
        budget = comparison.budget(taking_part)
        scored = {run: score for run in taking_part if (score := run.task_score(budget))}
        found: Scores = defaultdict(lambda: defaultdict(list))
        for run in _of_most_games(list(scored)):
            found[run.method][run.task.game].append(scored[run])
        if found and len(games := sorted(set.intersection(*map(set, found.values())))) > 1:
            scores = {name: {game: found[name][game] for game in games} for name in comparison.methods if name in found}
            left_out = {run.method for run in runs} - set(found), {run.task.game for run in runs} - set(games)
            names = [name for own in left_out for name in sorted(own)]
            wanted = [run for run in runs if run.method in found and run.task.game in games]
            if lacking := sum(run not in scored for run in wanted):
                names.append(counted(lacking, "run"))
            yield Suite(protocol, scores, wanted, names)


def _of_most_games(runs: list[Record]) -> list[Record]:
    """The runs of the methods that have over half of the games."""
    games = len(grouped(runs, "task"))
    return [run for own in grouped(runs, "method").values() if 2 * len(grouped(own, "task")) > games for run in own]
