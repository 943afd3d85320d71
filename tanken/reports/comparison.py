"""Compares methods on each task, at a budget that their runs have reached. Its rows are the report's data."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from configs.errors import BadInput, suggest
from tanken.folder import find_runs
from tanken.reports.curves import Curves
from tanken.reports.methods import Choice, choose, sort_into_methods
from tanken.reports.runs import OLDEST, SHUT_OUT, Record, grouped, read_run
from tanken.reports.series import INFOS, USUAL, Rows, matches
from tanken.stats import interval

MOST_INFOS = 24  # figures of a task, unless --metric names more


@dataclass
class Comparison:
    records: list[Record]  # by task, method and seed
    methods: list[str]  # in their order
    metrics: Collection[str]
    at: int | None
    by: str  # the curves' axis

    def __post_init__(self) -> None:
        self.tasks = grouped(self.records, "task")
        self.budgets = {task: self.budget(runs) for task, runs in self.tasks.items()}

    @classmethod
    def read(
        cls,
        paths: Iterable[str | Path],
        at: float | None = None,
        methods: Choice | None = None,
        metrics: Collection[str] = (),
        by: str = "frames",
    ) -> "Comparison":
        """Of every run in or below the folders. One that is there twice, as a copy, counts once."""
        if at is not None and not (isinstance(at, int | float | np.number) and 1 <= at < 2**63):
            raise BadInput(f"Cannot compare at {at!r} frames. Give a number such as 1000000 or 1e6.")
        if by not in ("frames", "time"):
            raise BadInput(f"Cannot draw curves by '{by}'. Choose frames or time.")
        budget, metrics = None if at is None else round(float(at)), _listed(metrics or ())
        records = [read_run(folder, metrics) for folder in find_runs(paths)]
        if budget:
            for record in records:
                record.cut(budget)
        records, order = choose(sort_into_methods(records), _listed(methods))
        logged = {name for record in records for name in record.logged}
        for pattern in metrics:
            if not any(matches(name, [pattern]) for name in logged):
                mend = suggest(pattern, logged, f"Choose from {', '.join(sorted(logged))}.")
                raise BadInput(f"No run has logged '{pattern}'. {mend}")
        records.sort(key=lambda record: (record.task, order.index(record.method), record.seed))
        return cls(records, order, metrics, budget, by)

    def budget(self, runs: list[Record]) -> int:
        """`at`, or the shortest run's last evaluation, or a recent one of its own at which all were evaluated.

        A run with no evaluation yet does not count.
        """
        if self.at:
            return self.at
        if not (evaluated := [(run, frames) for run in runs if len(frames := run.evaluated)]):
            return min((run.frames for run in runs if run.frames), default=0)
        candidates = min((frames for _, frames in evaluated), key=lambda frames: frames[-1])
        shared = candidates >= OLDEST * candidates[-1]
        for run, frames in evaluated:
            shared &= np.abs(frames[:, None] - candidates).min(0) <= run.slack(candidates)
        return int((candidates[shared] if shared.any() else candidates)[-1])

    def curves(self) -> list[Curves]:
        """Of each quantity on each task: the usual ones, then the wanted metrics."""
        found = (Curves.of(runs, name, self.by) for runs in self.tasks.values() for name in self._quantities(runs))
        return list(filter(None, found))

    def final_rows(self) -> Rows:
        """A row for each method on each task."""
        return [
            _final(seeds, self.budgets[task])
            for task, runs in self.tasks.items()
            for seeds in grouped(runs, "method").values()
        ]

    def run_rows(self) -> Rows:
        return [_run(record, self.budgets[record.task]) for record in self.records]

    def settings_rows(self) -> Rows:
        return [record.names | record.values for record in self.records]

    def change_rows(self) -> Rows:
        return [record.names | change._asdict() for record in self.records for change in record.changes]

    def _quantities(self, runs: list[Record]) -> list[str]:
        logged = {name: quantity for run in runs for name, quantity in run.logged.items()}

        def matching(patterns: Iterable[str]) -> list[str]:
            return [logged[name] for pattern in patterns for name in sorted(logged) if matches(name, [pattern])]

        return list(dict.fromkeys([*matching(USUAL), *matching(INFOS)[:MOST_INFOS], *matching(self.metrics)]))


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _final(seeds: list[Record], budget: int) -> dict[str, Any]:
    """Scores at the budget, never the best. Without any evaluation, the seeds that got there give an explore score."""
    scored = {seed: score for seed in seeds if (score := seed.task_score(budget))}
    ends = {seed: score.frames for seed, score in scored.items()}
    ends = ends or {seed: budget for seed in seeds if seed.frames >= budget - seed.slack(budget)}
    scores = [score.value for score in scored.values()]
    explored = [mean for seed, end in ends.items() if (mean := seed.explore_score(end)) is not None]
    low, high = interval(scores) or (None, None)
    return {
        "task": str(seeds[0].task),
        "method": seeds[0].method,
        "seeds": len(scores),
        "left_out": len(seeds) - len(scores),
        "finished": all(seed.state == "finished" for seed in seeds),
        "least_frames": min(ends.values(), default=None),
        "most_frames": max(ends.values(), default=None),
        "task_score": fmean(scores) if scores else None,
        "low": low,
        "high": high,
        "explore_score": fmean(explored) if explored else None,
        "first_rewards": "; ".join(map(_first_reward, seeds)),
    }


def _first_reward(run: Record) -> str:
    """A score below 0 may hide rewards above it."""
    if run.first_reward is not None:
        return f"{run.first_reward:,}"
    scores = run.series.get("explore score")
    is_clear = scores and np.isin(scores.values, [0, SHUT_OUT.get(run.task.game, 0)]).all()
    return "none" if is_clear else "unknown"


def _run(record: Record, budget: int) -> dict[str, Any]:
    last, compared = record.task_score(), record.task_score(budget)
    return record.names | {
        "state": record.state,
        "frames": record.frames,
        "task_score": last and last.value,
        "task_score_frames": last and last.frames,
        "compared_score": compared and compared.value,
        "compared_frames": compared and compared.frames,
        "explore_score": record.explore_score(record.frames),
        "first_reward": record.first_reward,
        **record.made_by,
    }
