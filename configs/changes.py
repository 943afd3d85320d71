"""Which settings make a method what it is, and how a run's settings change."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# These say where and how long a run trains, or where it logs. A name that ends in a dot stands for its section.
INCIDENTAL = {
    *("seed", "label", "frames", "workers", "worker_cpus", "worker_patience", "replay.max_gb"),
    *("device", "precision", "capture", "threads", "eval.every", "eval.episodes", "checkpoint."),
    *("dashboard", "log_seconds", "on_metrics", "wandb", "mlflow"),
}


class Change(NamedTuple):
    frames: int | None  # from which it holds; None if the run did not record them
    setting: str
    before: Any
    after: Any


def affects_results(name: str) -> bool:
    return name not in INCIDENTAL and f"{name.partition('.')[0]}." not in INCIDENTAL


def changes_between(before: Mapping[str, Any], after: Mapping[str, Any], frames: int | None = None) -> list[Change]:
    """Of the settings, by dotted name, that both have."""
    return [
        Change(frames, name, before[name], value) for name, value in after.items() if before.get(name, value) != value
    ]
