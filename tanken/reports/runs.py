"""Reads a run folder, finished or not."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from configs.changes import Change, affects_results, changes_between
from configs.load import flatten, load
from tanken.folder import RunFolder, read_rows
from tanken.redaction import redact
from tanken.reports.series import Rows, Series, read_logs
from tanken.reports.tasks import TaskName, name_task, unit_of

NEAR = 0.02  # of a budget
OLDEST = 0.5  # of a budget: an evaluation before that says too little about it
RECENT_EPISODES = 20
ATARI_REPEAT = 4
SHUT_OUT = {"Pong": -21}  # the score of a whole game without a reward above 0, where that is not 0


class Score(NamedTuple):
    frames: int
    value: float


@dataclass(eq=False)
class Record:
    folder: RunFolder
    values: dict[str, Any]  # the settings, without secrets; those that affect results are as the run began
    changes: list[Change]
    provenance: Rows
    task: TaskName
    unit: str  # what `frames` count
    method: str
    state: str
    frames: int
    series: dict[str, Series]
    logged: dict[str, str]  # the quantity for each name that --metric takes
    first_reward: int | None  # the frames by which a collected episode is known to have had a reward above 0
    places: list[list[int]]

    @property
    def seed(self) -> int:
        return self.values["seed"]

    @property
    def names(self) -> dict[str, Any]:
        """The columns by which the rows of different files are joined."""
        return {"task": str(self.task), "method": self.method, "seed": self.seed, "run": str(self.folder.path)}

    @property
    def made_by(self) -> dict[str, str]:
        """In short. A run that was resumed may have several of each."""
        starts = {
            "tanken": [f"{start['tanken'] or ''} {_commit(start['tanken_git'])}".strip() for start in self.provenance],
            "commit": [_commit(start["git"]) for start in self.provenance],
            "hardware": [start["gpu"] or start["cpu"] for start in self.provenance],
        }
        return {name: "; ".join(dict.fromkeys(filter(None, each))) for name, each in starts.items()}

    @property
    def evaluated(self) -> np.ndarray:
        """The frames of its evaluations."""
        return np.unique(self.series["task score"].frames) if "task score" in self.series else np.zeros(0)

    def slack(self, budget: float | np.ndarray) -> np.ndarray:
        """How far from a budget an evaluation may be, and still count as made there."""
        round_steps = self.values["chunk"] * self.values["envs_per_worker"]
        return np.maximum(NEAR * budget, round_steps * (ATARI_REPEAT if self.unit == "frames" else 1))

    def task_score(self, budget: int | None = None) -> Score | None:
        """Of its last evaluation, or of that at a budget.

        A run that went past the budget without one there has its last before, unless that is too old.
        """
        evaluated = self.evaluated
        if budget is not None and len(evaluated):
            nearest = evaluated[np.abs(evaluated - budget).argmin()]
            if abs(nearest - budget) <= self.slack(budget):
                evaluated = evaluated[evaluated == nearest]
            else:
                evaluated = evaluated[(OLDEST * budget <= evaluated) & (evaluated < budget) & (budget <= self.frames)]
        if not len(evaluated):
            return None
        scores = self.series["task score"]
        return Score(int(evaluated[-1]), float(scores.values[scores.frames == evaluated[-1]].mean()))

    def explore_score(self, frames: int) -> float | None:
        """Of the last episodes that it had collected by then."""
        scores = self.series.get("explore score")
        recent = scores.values[scores.frames <= frames][-RECENT_EPISODES:] if scores else np.zeros(0)
        return float(recent.mean()) if len(recent) else None

    def cut(self, budget: int) -> None:
        """Forgets what came after a budget, and after the evaluation there."""
        score = self.task_score(budget)
        if (end := max(budget, score.frames if score else 0)) < self.frames:
            self.frames, self.places = end, []  # places have no frames
            self.series = {name: s.where(s.frames <= end) for name, s in self.series.items() if s.frames[0] <= end}
            self.changes = [change for change in self.changes if (change.frames or 0) < end]
            self.first_reward = self.first_reward if (self.first_reward or 0) <= end else None


def read_run(folder: RunFolder, metrics: Collection[str] = ()) -> Record:
    status, now = folder.status(), flatten(load(folder.config).model_dump())
    began, changes = _history(folder, now)
    values = redact(now | {name: value for name, value in began.items() if affects_results(name)})
    task, kind = name_task(values, status["unit"]), values.get("bonus.kind", "none")
    episodes = read_rows(folder.episodes)
    logs = read_logs(episodes, read_rows(folder.metrics), metrics)
    return Record(
        folder=folder,
        values=values,
        changes=[Change(**redact(change._asdict())) for change in changes],
        provenance=read_rows(folder.provenance),
        task=task,
        unit=unit_of(values["game"], status["unit"]),
        method=values["label"] or values["algorithm"] + f" + {kind}" * (kind != "none"),
        state=status["state"],
        frames=status["frames"],
        series=logs.series,
        logged=logs.names,
        first_reward=_first_reward(episodes, task.game),
        places=json.loads(folder.places.read_text()) if folder.places.exists() else [],
    )


def grouped(records: Iterable[Record], attribute: str) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[getattr(record, attribute)].append(record)
    return dict(groups)


def _commit(repository: dict[str, Any] | None) -> str:
    return repository["commit"][:10] + " with changes" * bool(repository["changed"]) if repository else ""


def _history(folder: RunFolder, now: dict[str, Any]) -> tuple[dict[str, Any], list[Change]]:
    """The settings with which training began, and the changes since. Older runs show only that something changed."""
    recorded = folder.read_changes()
    earliest = now | {change.setting: change.before for change in reversed(recorded)}
    first = {name: value for name, value in folder.first_settings().items() if value != "auto" or name != "workers"}
    unrecorded = changes_between(first, earliest)
    before_training = {change.setting: change.after for change in recorded if change.frames == 0}
    began = earliest | {change.setting: change.before for change in unrecorded} | before_training
    return began, [change for change in unrecorded + recorded if change.frames != 0]


def _first_reward(episodes: Rows, game: str) -> int | None:
    def was_rewarded(row: dict[str, Any]) -> bool:
        return row["score"] > (0 if row.get("truncated") else SHUT_OUT.get(game, 0))

    return next((row["frames"] for row in episodes if row["policy"] == "explore" and was_rewarded(row)), None)
